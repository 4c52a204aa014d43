"""What a back end must provide: `Backend`, and one protocol for each family of operations."""
