"""The texture decoders, against NumPy's box filter of Pillow's whole-image decoding, and on corrupt files."""

import binascii
import io
import struct
import tracemalloc
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from auxnav import InputError
from auxnav.simulator.render import basis, mip_selection
from auxnav.simulator.render.basis import BasisImage
from auxnav.simulator.render.bitmaps import BitmapImage
from auxnav.simulator.render.scene_loader import prepare_scene
from auxnav.simulator.render.texels import get_level_size
from auxnav.simulator.scene_resolution import Scene
from tests.helpers.scene_files import BASIS_DIRECTORY, encode_image, needs_transcoder, write_textured_quad

# The first column, first row, column step and row step of each Adam7 pass.
ADAM7_PASSES = (
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
)
MAX_TRACED_BYTES = 32 << 20


def generate_image(width, height, mode="RGB"):
    """Return smooth random colors, for which a PNG encoder selects filters that refer to the previous row."""
    pixels = np.random.default_rng(0).integers(0, 256, (9, 7, 3), np.uint8)
    return Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC).convert(mode)


def encode_png(size, data, color_type=2, is_interlaced=False, chunk_bytes=1 << 20):
    header = struct.pack(">IIBBBBB", *size, 8, color_type, 0, 0, is_interlaced)
    data_chunks = [b"IDAT" + data[start : start + chunk_bytes] for start in range(0, len(data), chunk_bytes)]
    chunks = [b"IHDR" + header, *data_chunks, b"IEND"]
    framed = [
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def decode_levels(image, first_level=0):
    """Return each level from `first_level` as (height, width, 3) integers."""
    sizes = [get_level_size(image.size, level) for level in range(first_level, image.level_count)]
    levels = [np.zeros((height, width), np.int32) for width, height in sizes]
    image.decode_levels(first_level, levels)
    return [level[..., None].view(np.uint8)[..., :3].astype(int) for level in levels]


def compute_box_average(content, level):
    pixels = np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))
    height, width, _ = pixels.shape
    return pixels.reshape(height >> level, 2**level, width >> level, 2**level, 3).mean(axis=(1, 3))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
@pytest.mark.parametrize("first_level", [0, 1, 3])
def test_png_levels_equal_box_average(mode, first_level):
    content = encode_image(generate_image(48, 208, mode))  # three whole bands and a partial one
    first, second, *_ = decode_levels(BitmapImage(content), first_level)
    np.testing.assert_allclose(first, compute_box_average(content, first_level), atol=0.5)
    np.testing.assert_allclose(second, compute_box_average(content, first_level + 1), atol=1)


@pytest.mark.parametrize("is_interlaced", [False, True])
def test_png_decoder_reads_many_chunks_and_interlacing(is_interlaced):
    pixels = np.asarray(generate_image(16, 136))
    passes = ADAM7_PASSES if is_interlaced else [(0, 0, 1, 1)]
    scanlines = [b"\0" + row.tobytes() for x, y, dx, dy in passes for row in pixels[y::dy, x::dx]]
    content = encode_png((16, 136), zlib.compress(b"".join(scanlines)), 2, is_interlaced, chunk_bytes=7)
    np.testing.assert_array_equal(decode_levels(BitmapImage(content))[0], pixels)


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
@pytest.mark.parametrize("first_level", [0, 1, 2, 3, 4])
def test_jpeg_levels_match_box_average(options, first_level):
    content = encode_image(generate_image(512, 768), "JPEG", **options)
    actual = decode_levels(BitmapImage(content), first_level)[0]
    assert np.abs(actual - compute_box_average(content, first_level)).mean() < 1.5


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L"])
@pytest.mark.parametrize(
    ("image_format", "options"), [("BMP", {}), ("TGA", {}), ("TGA", {"rle": True, "orientation": 1})]
)
def test_bmp_and_tga_levels_equal_png_levels(image_format, options, mode):
    image = generate_image(24, 40, mode)
    expected = decode_levels(BitmapImage(encode_image(image)))
    actual = BitmapImage(encode_image(image, image_format, **options))
    for first_level in (0, 2):
        np.testing.assert_equal(decode_levels(actual, first_level), expected[first_level:])


@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
@settings(max_examples=25)
@given(width=st.integers(1, 300), height=st.integers(150, 300), first_level=st.integers(1, 5))
def test_bitmap_levels_do_not_depend_on_first_level(image_format, width, height, first_level):
    image = BitmapImage(encode_image(generate_image(width, height, "L"), image_format))
    expected_levels = decode_levels(image)[first_level:]
    for actual, expected in zip(decode_levels(image, first_level), expected_levels, strict=False):
        assert np.abs(actual - expected).mean() <= 2


@needs_transcoder
@pytest.mark.parametrize("name", sorted(path.name for path in BASIS_DIRECTORY.iterdir()))
def test_basis_levels_do_not_depend_on_first_level_or_band_height(name, monkeypatch):
    image = BasisImage((BASIS_DIRECTORY / name).read_bytes())
    expected = decode_levels(image)
    monkeypatch.setattr(basis, "_BAND_HEIGHT", 4)
    for first_level in range(image.level_count):
        np.testing.assert_equal(decode_levels(image, first_level), expected[first_level:])


@pytest.mark.filterwarnings("error")
def test_prepare_scene_accepts_16384_jpeg(tmp_path):
    image = Image.new("L", (16_384, 16_384), 40)
    image.paste(200, (8192, 0, 16_384, 16_384))
    pillow_limit = Image.MAX_IMAGE_PIXELS
    surfaces = prepare_scene(
        Scene(write_textured_quad(tmp_path / "a.glb", encode_image(image, "JPEG"))), True, 1.0
    ).shading_data
    expected = np.broadcast_to(np.repeat([40, 200], 256), (512, 512))
    np.testing.assert_allclose(surfaces.texels[1 : 1 + 512**2].reshape(512, 512) & 255, expected, atol=1)
    assert pillow_limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encode_png((4, 100), zlib.compress(bytes(13 * 70))), "truncated before row 100 of 100"),
        (encode_png((4, 100), b"not zlib data"), "compressed data is corrupt"),
        (encode_png((4, 100), zlib.compress(bytes(5 * 100)), color_type=3), "no palette"),
        (encode_png((4, 100), b""), "no image data"),
        (encode_image(generate_image(64, 64), "JPEG")[:-200], "truncated"),
    ],
    ids=["png_rows", "png_stream", "png_palette", "png_data", "jpeg"],
)
def test_prepare_scene_reports_corrupt_texture(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"a\.glb: .*{message}"):
        prepare_scene(Scene(write_textured_quad(tmp_path / "a.glb", content)), True)


def measure_peak_bytes(path, min_pixel_size_m):
    """Return the peak allocation of `prepare_scene`, which must succeed or raise `InputError`."""
    tracemalloc.start()
    try:
        with suppress(InputError):
            prepare_scene(Scene(path), True, min_pixel_size_m)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_png_decoder_ignores_data_past_the_last_row(tmp_path):
    content = encode_png((4, 4), zlib.compress(bytes(2 * MAX_TRACED_BYTES), 1))
    assert not decode_levels(BitmapImage(content))[0].any()
    assert measure_peak_bytes(write_textured_quad(tmp_path / "a.glb", content), 0) < MAX_TRACED_BYTES


def repair_checksums(content):
    """Recompute the header checksums of a PNG or .basis file, so that corruption reaches its decoder."""
    if content.startswith(b"\x89PNG"):
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    elif content.startswith(b"sB"):
        struct.pack_into("<H", content, 12, binascii.crc_hqx(content[77:], 0xFFFF) ^ 0xFFFF)
        struct.pack_into("<H", content, 6, binascii.crc_hqx(content[8:77], 0xFFFF) ^ 0xFFFF)


FUZZED_TEXTURES = [
    pytest.param(encode_image(generate_image(16, 136)), id="png"),
    pytest.param(encode_image(generate_image(16, 136, "P")), id="palette_png"),
    pytest.param(encode_image(generate_image(64, 48), "JPEG"), id="jpeg"),
    pytest.param(encode_image(generate_image(64, 48), "JPEG", progressive=True), id="progressive_jpeg"),
    pytest.param(encode_image(generate_image(16, 12), "BMP"), id="bmp"),
    pytest.param(encode_image(generate_image(16, 12, "P"), "TGA", rle=True), id="tga"),
    *(
        pytest.param((BASIS_DIRECTORY / name).read_bytes(), id=name, marks=needs_transcoder)
        for name in ("etc1s-30x22.basis", "uastc-30x22-flipped.basis", "etc1s-srgb.ktx2", "uastc.ktx2")
    ),
]


@pytest.fixture(scope="module")
def fuzzed_scene(tmp_path_factory):
    """A path whose small textures may lose levels. Imports and compilation happen here, untraced."""
    path = write_textured_quad(tmp_path_factory.mktemp("fuzz") / "a.glb")
    prepare_scene(Scene(path), True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mip_selection, "ALWAYS_RETAINED_SIZE", 2)
        yield path


@pytest.mark.parametrize("texture", FUZZED_TEXTURES)
@given(data=st.data(), min_pixel_size_m=st.sampled_from([0, 0.15, 0.5, 100]))
def test_prepare_scene_survives_corrupt_and_truncated_textures(fuzzed_scene, texture, data, min_pixel_size_m):
    content = bytearray(texture)
    offsets = st.integers(0, 199) | st.integers(0, len(content) - 1)  # half of them in the header
    for offset, byte in data.draw(st.lists(st.tuples(offsets, st.integers(0, 255)), max_size=4)):
        content[offset] = byte
    repair_checksums(content)
    length = data.draw(st.just(len(content)) | st.integers(0, len(content)))
    write_textured_quad(fuzzed_scene, bytes(content[:length]))
    assert measure_peak_bytes(fuzzed_scene, min_pixel_size_m) < MAX_TRACED_BYTES
