"""From theory and pilot data to advice."""
