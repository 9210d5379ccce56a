"""Each component's .proto file and wrapper; and reading the .proto files of users."""
