"""How databases differ in writing names, texts and types."""

from dataclasses import dataclass

from fmpipe.tables.warehouse import literal


@dataclass(frozen=True)
class Dialect:
    quote: str = '"'
    escapes_names: bool = False
    escapes_texts: bool = False
    """Whether a backslash escapes there. Otherwise a quote is doubled."""
    text: str = "VARCHAR"
    double: str = "DOUBLE PRECISION"

    def identifier(self, name: str) -> str:
        quote = self.quote
        return _escaped(name, quote) if self.escapes_names else quote + name.replace(quote, 2 * quote) + quote

    def literal(self, text: str) -> str:
        return _escaped(text, "'") if self.escapes_texts else literal(text)


STANDARD = Dialect()
WAREHOUSES = {
    "snowflake": Dialect(escapes_texts=True),
    "bigquery": Dialect("`", escapes_names=True, escapes_texts=True, text="STRING", double="FLOAT64"),
    "databricks": Dialect("`", escapes_texts=True, text="STRING", double="DOUBLE"),
}
"""By the scheme of their URLs. To the last two, a name in double quotes is a text."""


def _escaped(text: str, quote: str) -> str:
    return quote + text.translate(str.maketrans({"\\": r"\\", quote: f"\\{quote}", "\n": r"\n", "\r": r"\r"})) + quote
