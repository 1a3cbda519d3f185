"""Which columns of a table of items may be published with a model: those that describe a product to a shopper."""

from fedchain.errors import InputError
from fedchain.tables.cells import is_email, is_picture
from fedchain.tables.columns import Columns, each_of, expected, named_column
from fedchain.tables.spellings import ITEM_NAME, ORDER_ID, QUANTITY, SALE_TIME, USER, mentions, spelled
from fedchain.tables.table import Table
from fedchain.tables.times import is_date

_PRODUCT = "item|product|prod|article|artikel|produkt|movie|book|game|variant|商品|产品|상품"
_QUALIFIER = f"({_PRODUCT}|main|primary|parent|sub|short|long|full|detail|display|original|package|pack|net|garment)*"
TITLE = (
    "(item|product|movie|book|商品|产品)?(title|name|titel|名称|名|标题)",
    "(item|product|商品)?(description|描述)",
    f"{ITEM_NAME}|({_PRODUCT})?(name|bezeichnung|nom|titre|libelle|designation|nombre|titulo|nome|titolo|naam|nazwa"
    "|название|наименование|品名|명)|product|item",
)
"""The headers of an item's title, best first."""
_PICTURE = (
    "(images?|img|photos?|pictures?|posters?|thumbnail|cover|bild|foto|imagen|图片|画像)(src|url|link|file|path)?"
)
_KIND = (
    "categor(y|ies|ie|ia)|type|kind|department|aisle|section|group|class|family|collection|genres?|brand|colou?r"
    "|kategorie|warengruppe|marke|marque|marca|farbe|couleur|категория|бренд|цвет|类别|分类|类目|品牌|颜色"
    "|カテゴリー?|ブランド|色|카테고리|브랜드|색상"
)
_DETAIL = (
    "desc|description|body|summary|overview|synopsis|plot|about|subtitle|tags?|keywords?|attributes?|features?"
    "|manufacturer|maker|authors?|artists?|publisher|directors?|actors?|cast|series|edition|format|platform|language"
    "|size|materials?|fabric|style|pattern|fit|season|gender|agegroup|flavou?r|scent|ingredients|(countryof)?origin"
    r"|weight|grams|length|width|height|dimensions|volume|(release|publication)?year|releasedate|option\d?value"
    "|(retail|list|sale|selling|regular|unit|compareat)?price|msrp|rrp|beschreibung|gro(ss|ß)e|verkaufspreis|preis"
    "|taille|prix|descripcion|descrizione|descricao|talla|precio|prezzo|preco|prijs|описание|размер|цена"
    "|描述|尺寸|价格|售价|説明|サイズ|価格|설명|가격"
)
_FOR_SHOPPERS = "|".join((*TITLE, rf"{_QUALIFIER}(({_KIND})+(name|id|code|level)?|{_DETAIL}|{_PICTURE})(name)?\d?"))
_ON_ORDER_LINES = f"{ITEM_NAME}|(item|product|商品)?(title|description|category|brand|genres?|image|描述|类别|品牌)"
"""Among order lines, a bare `Name` or `Gender` may be the customer's, and a price the one that they paid."""
_CONFIDENTIAL = (
    "cost|suppl|vendor|wholesale|purchas|buy|margin|trade|dealer|intern|privat|confiden|secret|invoice|contract"
    "|einkauf|lieferant|achat|fournisseur|proveedor|закуп|поставщ|成本|供应|进货|原価|仕入"
)
"""Found anywhere in a header, as in `Price (wholesale)`."""
_PERSONAL = "(billing|shipping|delivery|recipient|shipto|billto)(name|address|street|city|zip)\\d?|(first|last|sur)name"
_ADDRESS = r"(address|adresse|street|strasse|zip|zipcode|postcode|postalcode|plz|(tele)?phone|telefon)\d?"
_HONORIFIC = "mr|mrs|ms|miss|mx|dr|prof|herr|frau|m|mme"


def customer_columns(table: Table, key: int, flags: Columns) -> list[int]:
    """The columns that say who bought, by which a table of items turns out to be an order file."""
    pattern = expected((*USER, _PERSONAL), [flags.user])
    return [i for i, name in enumerate(table.names) if i != key and name and spelled(name, pattern)]


def tells_of_orders(table: Table, key: int) -> bool:
    """Whether a table has order numbers, dated quantities or people's addresses, under whatever header."""
    columns = [(name, list(filter(None, cells))[:20]) for name, cells in zip(table.names, table.sample, strict=True)]
    columns = [(name, cells) for i, (name, cells) in enumerate(columns) if i != key and cells]
    columns = [(name, cells) for name, cells in columns if not mentions(name, f"{_CONFIDENTIAL}|manufact")]
    counted = any(spelled(name, "|".join(QUANTITY)) for name, _ in columns)
    return any(
        any(map(is_email, cells))
        or (spelled(name, f"{ORDER_ID}|{SALE_TIME}|{_ADDRESS}") and not spelled(name, "order"))
        or (counted and is_date(cells[0]) and not mentions(name, "creat|updat|modif|added|release|expir|stock"))
        for name, cells in columns
    )


def is_about_product(table: Table, column: int) -> bool:
    """Whether a column of order lines is surely about the product, and not about its buyer."""
    titles = {cell for cell in table.sample[column] if cell}
    return spelled(table.names[column], _ON_ORDER_LINES) and not all(spelled(cell, _HONORIFIC) for cell in titles)


def is_for_shoppers(table: Table, column: int) -> bool:
    name, cells = table.names[column], list(filter(None, table.sample[column]))
    pictures = bool(cells) and all(map(is_picture, cells))
    return (pictures or spelled(name, _FOR_SHOPPERS)) and not mentions(name, _CONFIDENTIAL)


def named_columns(table: Table, key: int, flags: Columns) -> tuple[set[int], set[int]]:
    """The columns that the user publishes, and those that they withhold."""

    def columns(names: list[str], flag: str) -> set[int]:
        parts = (part for name in names for part in ([name] if name in table.names else name.split(",")))
        return {named_column(table.names, part.strip(), flag) for part in parts}

    published = columns(each_of(flags.publish), "`Columns(publish=)`")
    if personal := published & set(customer_columns(table, key, flags)):
        raise InputError(f"{table.label(min(personal))!r} names customers; take it out of `Columns(publish=)`")
    return published, columns(each_of(flags.withhold), "`Columns(withhold=)`")
