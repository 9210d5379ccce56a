"""What the SQL broker and sink share. Only the three dialect modules import a driver."""
