"""What users do: attach documents, ask, and get answers."""
