"""Everything that touches the outside: files, Docker, git, the database, GitHub."""
