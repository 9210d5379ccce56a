"""What a program may ask about a book or a channel."""
