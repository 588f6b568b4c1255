"""What users have stored: the database, and the files of their documents."""
