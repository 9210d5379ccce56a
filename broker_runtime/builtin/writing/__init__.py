"""What the file sinks share: their settings, files of lines, and staging in S3."""
