"""What the commands, the studio and the test kit do, one procedure a file."""
