"""What the pages show, read from the store as frozen values. Their fields are the pages' JSON."""
