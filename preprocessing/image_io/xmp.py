"""The XMP allowlist, and its serialization.

Properties are a dictionary from the qualified name, `{namespace}name`, to the XML element.
"""

import re
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

type Properties = dict[str, bytes]

# Other namespaces hold vendor data, develop settings or pointers to embedded images.
ALLOWED_NAMESPACES = {
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpRights": "http://ns.adobe.com/xap/1.0/rights/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "aux": "http://ns.adobe.com/exif/1.0/aux/",
    "exifEX": "http://cipa.jp/exif/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "plus": "http://ns.useplus.org/ldf/xmp/1.0/",
    "cc": "http://creativecommons.org/ns#",
    "MicrosoftPhoto": "http://ns.microsoft.com/photo/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "GPano": "http://ns.google.com/photos/1.0/panorama/",
}
NAMESPACES = ALLOWED_NAMESPACES | {
    "x": "adobe:ns:meta/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rgdm": "urn:rgdm:1.0/",
}
# Names that are dropped at any depth: private data, and descriptions of the stored pixels.
DENIED_NAME = re.compile(
    "gps|serial|lensid|uniqueid|thumbnail|preview|makernote|ancestors|history|digest|orientation"
    "|resolution|imagewidth|imagelength|pixel.dimension|bitspersample|compression|photometric"
    "|colormode|iccprofile|^format$",
    re.IGNORECASE,
)
ARRAY_TYPES = {
    "dc:creator": "Seq",
    "dc:subject": "Bag",
    "dc:description": "Alt",
    "dc:rights": "Alt",
    "dc:title": "Alt",
    "exif:UserComment": "Alt",
}
INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
PACKET_HEADER = '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'.encode()
PACKET_TRAILER = b'<?xpacket end="w"?>'

for _prefix, _uri in NAMESPACES.items():
    ElementTree.register_namespace(_prefix, _uri)


def qualify_name(name: str) -> str:
    """Expand `prefix:name` to `{namespace}name`."""
    prefix, local_name = name.split(":")
    return f"{{{NAMESPACES[prefix]}}}{local_name}"


def parse_xmp(packet: bytes) -> Properties:
    """Return the allowlisted properties of `packet`. Raises if it is not well-formed XML."""
    properties = {}
    for description in _parse_packet(packet).iterfind(".//rdf:RDF/rdf:Description", NAMESPACES):
        _remove_denied_names(description)
        for name, value in description.attrib.items():  # the shorthand form of simple properties
            SubElement(description, name).text = value
        for element in description:
            if element.tag[1:].partition("}")[0] in ALLOWED_NAMESPACES.values():
                element.tail = None
                properties[element.tag] = ElementTree.tostring(element, "utf-8")
    return properties


def read_property(packet: bytes, name: str) -> str:
    """Return the text of the simple property `prefix:name`, or an empty string."""
    return _parse_packet(packet).findtext(f".//{name}", "", NAMESPACES)


def create_property(name: str, values: Sequence[str]) -> Properties:
    """Return the property `prefix:name`. Only a `Seq` or `Bag` takes more than one value."""
    element = Element(qualify_name(name))
    texts = [INVALID_XML_CHARACTER.sub("", value) for value in values]
    if array_type := ARRAY_TYPES.get(name):
        array = SubElement(element, qualify_name(f"rdf:{array_type}"))
        language = {"xml:lang": "x-default"} if array_type == "Alt" else {}
        for text in texts[:1] if language else texts:
            SubElement(array, qualify_name("rdf:li"), language).text = text
    else:
        element.text = texts[0]
    return {element.tag: ElementTree.tostring(element, "utf-8")}


def serialize_xmp(properties: Mapping[str, bytes]) -> bytes:
    """Return an XMP packet, or nothing if `properties` is empty."""
    if not properties:
        return b""
    root = Element(qualify_name("x:xmpmeta"))
    description = SubElement(
        SubElement(root, qualify_name("rdf:RDF")),
        qualify_name("rdf:Description"),
        {qualify_name("rdf:about"): ""},
    )
    description.extend([ElementTree.fromstring(element) for element in properties.values()])
    return PACKET_HEADER + ElementTree.tostring(root, "utf-8") + PACKET_TRAILER


def _parse_packet(packet: bytes) -> Element:
    """Return a parent of the packet's root, which is `x:xmpmeta` or `rdf:RDF`."""
    if b"<!DOCTYPE" in packet:
        raise ValueError("XMP does not allow entity declarations")
    parent = Element("packet")
    parent.append(ElementTree.fromstring(packet.strip(b"\0 \r\n\t")))
    return parent


def _remove_denied_names(element: Element) -> None:
    def is_allowed(name: str) -> bool:
        return not DENIED_NAME.search(name.rpartition("}")[2])

    element.attrib = {name: value for name, value in element.attrib.items() if is_allowed(name)}
    element[:] = [child for child in element if is_allowed(child.tag)]
    for child in element:
        _remove_denied_names(child)
