"""Makes small files of each kind, and reads them in this process."""

import io
import struct
import zipfile

from chatcore.documents.readers.detection import extract
from chatcore.documents.readers.joining import join_blocks


def joined(data, name="unknown.bin"):
    return join_blocks(extract(name, data, "").blocks)


def grids(data, name="unknown.bin"):
    """Each table's headers and then its rows."""
    tables = joined(data, name).tables
    return [[it.headers, *map(it.cells, range(len(it.rows)))] for it in tables]


def saved(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def zipped(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def relationships(links):
    listed = (
        f'<Relationship Id="{i}" Type="x/{k}" Target="{t}"/>' for i, (k, t) in enumerate(links)
    )
    namespace = "http://schemas.openxmlformats.org/package/2006/relationships"
    return f'<Relationships xmlns="{namespace}">{"".join(listed)}</Relationships>'


def word_file(body, **parts):
    links = [(kind.rstrip("2"), f"{kind}.xml") for kind in parts] + [("image", "NULL")]
    return zipped(
        {
            "_rels/.rels": relationships([("officeDocument", "/word/main.xml")]),
            "word/main.xml": f'<document xmlns="any"><body>{body}</body></document>',
            "word/_rels/main.xml.rels": relationships(links),
            **{f"word/{kind}.xml": f"<root>{xml}</root>" for kind, xml in parts.items()},
        }
    )


def compound_file(tree):
    """Write an OLE file (MS-CFB) of up to 64 kB. A dict is a storage, and bytes are a stream."""
    free, end = 0xFFFFFFFF, 0xFFFFFFFE
    entries, small, small_chain = [], bytearray(), []

    def add(name, content):
        entry = {"name": name, "kind": 1, "next": free, "child": free, "start": end, "size": 0}
        entries.append(entry)
        index = len(entries) - 1
        if isinstance(content, dict):
            for child in [add(*pair) for pair in content.items()]:
                entries[child]["next"], entry["child"] = entry["child"], child
        else:
            assert len(content) < 4096  # A longer stream would need sectors of its own.
            entry.update(kind=2, size=len(content))
            if count := -(-len(content) // 64):
                entry["start"] = len(small_chain)
                small_chain.extend([*range(entry["start"] + 1, entry["start"] + count), end])
                small.extend(content.ljust(64 * count, b"\0"))
        return index

    sectors, chain = bytearray(), [0xFFFFFFFD]

    def store(data, filler=b"\0"):
        start, count = len(chain), max(1, -(-len(data) // 512))
        chain.extend([*range(start + 1, start + count), end])
        sectors.extend(bytes(data).ljust(512 * count, filler))
        return start, count

    add("Root Entry", tree)
    entries[0].update(kind=5, start=store(small)[0], size=len(small))
    small_table = store(struct.pack(f"<{len(small_chain)}I", *small_chain), b"\xff")
    directory = b"".join(
        struct.pack(
            "<64sHBB3I36xIQ",
            *(it["name"].encode("utf-16-le"), 2 * len(it["name"]) + 2, it["kind"], 1),
            *(free, it["next"], it["child"], it["start"], it["size"]),
        )
        for it in entries
    )
    fields = (0x3E, 3, 0xFFFE, 9, 6, 0, 1, store(directory)[0], 0, 4096, *small_table, end, 0, 0)
    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + struct.pack("<16x5H6x10I", *fields)
    table = struct.pack(f"<{len(chain)}I", *chain)
    return header.ljust(512, b"\xff") + table.ljust(512, b"\xff") + bytes(sectors)
