"""Repairs text from outside."""


def well_formed(text: str) -> str:
    """JSON and file names can carry half a surrogate pair, which tokenizers and SQL reject."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\0", "")
