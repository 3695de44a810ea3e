"""What the HTML pages share."""

import base64
import io

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from PIL import Image


def template(package: str, name: str) -> Template:
    """Everything put into it is escaped."""
    loader = PackageLoader(package, ".")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined).get_template(name)


def as_jpeg(picture: Image.Image) -> bytes:
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=82)
    return encoded.getvalue()


def data_url(picture: Image.Image) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(as_jpeg(picture)).decode()
