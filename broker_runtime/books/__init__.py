"""What keeps a book's or a channel's applications, in a local run and in containers alike."""
