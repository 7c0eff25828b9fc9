"""Reading a report as a browser would."""

import html.parser
import re
from xml.etree import ElementTree

# Markup, mathtext, table syntax, and scripts that matplotlib's font lacks.
ODD = ["<b onclick='x'>&lt\"", "$\\frac{1$ | 50%_", "怒り आवाज़"]
_KNOWN = re.compile(
    "html|head|meta|title|style|body|main|section|h1|h2|h3|p|ul|li|div|span|b|i|code|dl|dt|dd"
    "|details|summary|table|thead|tbody|tr|th|td|figure|figcaption|img"
    "|svg|rect|path|line|circle|text"
)


class _Parser(html.parser.HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = ElementTree.TreeBuilder()

    def handle_starttag(self, tag, attributes):
        assert _KNOWN.fullmatch(tag)
        for name, value in attributes:
            assert not name.startswith("on") and "href" not in name
            assert name != "src" or value.startswith("data:image/png;base64,")
            assert name == "src" or not re.search(r"\b(nan|inf)\b|url\(", value)
        self.tree.start(tag, dict(attributes))
        if tag in ("meta", "img"):
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


def read(path):
    """The page's elements, once it is known to be well nested and to need nothing outside it."""
    parser = _Parser()
    parser.feed(path.read_text("utf-8").partition("\n")[2].strip())
    root = parser.tree.close()
    assert not re.search(r"url\(|@import", root.find("head/style").text)
    return root.find("body/main")


def text(element):
    return "".join(element.itertext())


def section(page, title):
    (found,) = (x for x in page.iter("section") if x.find("h2").text.startswith(title))
    return found


def rows(element):
    """The first table's cells, with its header."""
    return [[text(cell) for cell in row] for row in element.find(".//table").iter("tr")]


def figures(element):
    return {x.find("figcaption").text: x for x in element.iter("figure")}


def marks(figure):
    """The points of each curve, or of each colour in a scatter."""
    drawn = (x.get("d") for x in figure.iter("path") if x.get("stroke-linecap"))
    return [[(float(x), float(y)) for x, y in re.findall(r"([\d.]+),([\d.]+)", d)] for d in drawn]
