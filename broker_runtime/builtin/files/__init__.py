"""What the file brokers share: finding and opening files, and one reader for each format."""
