"""What any running job needs: a way to tell its progress, and folders to write in."""
