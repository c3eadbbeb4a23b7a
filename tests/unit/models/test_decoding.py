import io

import numpy as np
import pillow_heif
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.data import deep_png
from trainway.recipes.image.inference import Unreadable, decode


def saved(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def test_decoding_gives_the_image_that_a_person_sees():
    def colour(content):
        return decode(content).getpixel((0, 0))

    assert colour(saved(Image.fromarray(np.full((2, 2), 0x8080, np.uint16)))) == (128, 128, 128)
    assert colour(saved(Image.new("RGBA", (2, 2), (0, 0, 0, 0)))) == (255, 255, 255)
    assert colour(saved(Image.new("CMYK", (2, 2), (0, 255, 255, 0)), "TIFF")) == (255, 0, 0)
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode(saved(Image.new("L", (4, 2)), "JPEG", exif=exif)).size == (2, 4)


@given(
    st.sampled_from(["PNG", "JPEG", "GIF", "TIFF", "BMP", "WEBP", "AVIF", "JPEG2000"]), st.data()
)
def test_damaged_bytes_decode_or_are_unreadable(kind, data):
    content = bytearray(saved(Image.linear_gradient("L").resize((9, 7)), kind))
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        assert decode(bytes(content)).mode == "RGB"
    except Unreadable as error:
        assert str(error)


def test_heic_is_read_and_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = pillow_heif.from_pillow(Image.new("RGB", (64, 32), (200, 30, 30)))
    photo.save(file := io.BytesIO(), exif=exif.tobytes())
    image = decode(file.getvalue())
    assert image.size == (32, 64)
    assert np.abs(np.subtract(image.getpixel((5, 5)), (200, 30, 30))).max() < 6


def test_deep_colours_keep_their_low_bits():
    values = np.arange(4096, dtype=np.uint16).reshape(64, 64, 1).repeat(3, 2)
    stretched = np.asarray(decode(deep_png(values), [0, 4095]))
    assert (stretched == np.rint(values * (255 / 4095))).all()


def test_levels_leave_an_ordinary_image_alone():
    content = saved(Image.linear_gradient("L"))
    assert decode(content, [0, 4095]).tobytes() == decode(content).tobytes()
