"""What one file may cost. docs/documents.md lists these too."""

MAX_FILE_BYTES = 200_000_000
MAX_PAGES = 10_000
MAX_UNPACKED_BYTES = 1_000_000_000
MAX_ARCHIVE_ENTRIES = 100_000
MAX_BUNDLED_FILES = 1000  # These are the documents in a ZIP archive, or a mail's attachments.
MAX_BUNDLE_DEPTH = 5
MAX_XML_DEPTH = 256  # This is libxml2's own limit.
MAX_SHEET_CELLS = 100_000_000  # This is calamine's own limit.
MAX_HTML_DEPTH = 2000
MAX_IMAGE_PIXELS = 150_000_000
MAX_WORKER_BYTES = 3_000_000_000
MAX_WORKER_SECONDS = 120  # The count starts afresh for each page of OCR and each bundled file.
MAX_TEXT_CHARACTERS = 30_000_000  # A longer text cannot be asked about.
