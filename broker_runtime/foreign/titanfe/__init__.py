"""What a Titan brick imports."""
