"""Setting the description and the alt text in an XMP packet, and changing nothing else."""

import re
from collections.abc import Iterator
from html import escape

from cutline.batch.names import printable
from cutline.batch.xml_spans import Element, Name, parse

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_LANGUAGE = "http://www.w3.org/XML/1998/namespace", "lang"
_PREFIXES = {
    ("http://purl.org/dc/elements/1.1/", "description"): "dc",
    ("http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/", "AltTextAccessibility"): "Iptc4xmpCore",
}

EMPTY_PACKET = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="{_RDF}">
</rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>
""".encode()

_Edit = tuple[slice, str]


def unwritten(packet: bytes) -> list[Name]:
    """The properties that have no text in any language. Raises ValueError with the reason if this is not XMP."""
    subjects = _rdf_of(packet).children
    return [name for name in _PREFIXES if not any(text.strip() for text in _texts(subjects, name))]


def with_caption(packet: bytes, caption: str, overwrite: bool) -> bytes:
    """Fill in the unwritten properties, or with `overwrite` set the default language of both."""
    text = escape(re.sub("[\ufffe\uffff]", "\ufffd", printable(caption)), quote=False)  # XML forbids these two.
    for name in _PREFIXES if overwrite else unwritten(packet):
        parts, done = [], 0
        for span, new in sorted(_edits(packet, name, text), key=lambda edit: edit[0].start):
            # Character references are right in whichever encoding the file declares.
            parts += [packet[done : span.start], new.encode("ascii", "xmlcharrefreplace")]
            done = span.stop
        packet = b"".join([*parts, packet[done:]])
    _rdf_of(packet)  # Never hand back what cannot be read again.
    return packet


def _rdf_of(packet: bytes) -> Element:
    found = [element for element in parse(packet).walk() if element.name == (_RDF, "RDF")]
    if len(found) != 1:
        raise ValueError(f"it has {len(found)} rdf:RDF elements, not one")
    return found[0]


def _properties(subjects: list[Element], name: Name) -> list[Element]:
    """Those of the image itself. Deeper ones describe something else, such as a picture placed in it."""
    return [child for subject in subjects for child in subject.children if child.name == name]


def _texts(subjects: list[Element], name: Name) -> Iterator[str]:
    yield from (subject.attributes.get(name, "") for subject in subjects)
    for element in _properties(subjects, name):
        yield from (part.text + part.attributes.get((_RDF, "value"), "") for part in element.walk())


def _edits(packet: bytes, name: Name, text: str) -> Iterator[_Edit]:
    rdf, prefix = _rdf_of(packet), _PREFIXES[name]
    # New elements declare their own prefixes, unless the file is sure to use the usual one.
    declared = "" if _only_usual_prefix(packet, rdf) else f' xmlns:rdf="{_RDF}"'
    item = f'<rdf:li{declared} xml:lang="x-default">{text}</rdf:li>'
    whole = f'<{prefix}:{name[1]} xmlns:{prefix}="{name[0]}"{declared}><rdf:Alt>{item}</rdf:Alt></{prefix}:{name[1]}>'

    # An attribute cannot hold languages, so it gives way to an element.
    yield from ((subject.attribute_spans[name], "") for subject in rdf.children if name in subject.attributes)
    for element in (existing := _properties(rdf.children, name)):
        items = [item for container in element.children for item in container.children if item.name == (_RDF, "li")]
        defaults = [item for item in items if item.attributes.get(_LANGUAGE, "x-default").lower() == "x-default"]
        if not items:
            yield slice(element.start, element.end), whole
        elif defaults:
            yield slice(defaults[0].start, defaults[0].end), item
        else:
            yield slice(items[0].start, items[0].start), item  # The default must come first.
    if not existing:
        about = next(filter(None, (subject.attributes.get((_RDF, "about")) for subject in rdf.children)), "")
        subject = f' <rdf:Description{declared} rdf:about="{escape(about)}">\n  {whole}\n </rdf:Description>\n'
        if rdf.content_end == rdf.end:
            yield slice(rdf.start, rdf.end), f'<rdf:RDF xmlns:rdf="{_RDF}">\n{subject}</rdf:RDF>'
        else:
            yield slice(rdf.content_end, rdf.content_end), subject


def _only_usual_prefix(packet: bytes, rdf: Element) -> bool:
    return packet.startswith(b"<rdf:RDF", rdf.start) and packet.count(b"xmlns:rdf") == 1
