"""Files as people attach them."""

from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject


def write_pdf(path, *pages, password=None):
    writer, name = PdfWriter(), NameObject
    font = DictionaryObject({name("/Subtype"): name("/Type1"), name("/BaseFont"): name("/Helvetica")})
    for text in pages:
        page, content = writer.add_blank_page(300, 300), StreamObject()
        content.set_data(f"BT /F 12 Tf 20 200 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
        page[name("/Resources")] = DictionaryObject({name("/Font"): DictionaryObject({name("/F"): font})})
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(path)
    return path
