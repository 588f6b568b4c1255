"""Local chat and document Q&A in which a document is read once. No name here is public yet."""
