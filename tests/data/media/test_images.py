import huggingface_hub
import jax
import numpy as np
import pytest
from data.media.samples import CONVOLUTIONS, noise, read, refusal, save_tiny_vgg
from PIL import Image

from fusion_jax.data.media import images, vgg
from fusion_jax.data.media.images import read_picture

PIXELS = (127.5 + 127.5 * noise(256 * 320 * 3)).astype(np.uint8).reshape(256, 320, 3)


def save(path, pixels=PIXELS, **options):
    Image.fromarray(pixels).save(path, **options)
    return path


@pytest.fixture
def weights(tmp_path):
    save_tiny_vgg(tmp_path / "tiny.safetensors")
    return str(tmp_path / "tiny.safetensors")


def reference(tensors, pixels):
    """The forward pass in NumPy, channel first, on the tensors as PyTorch saves them."""
    x = ((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)

    def layer(name, x, padding):
        weight = tensors[f"{name}.weight"]
        x = np.pad(x, ((0, 0), (padding, padding), (padding, padding)))
        patches = np.lib.stride_tricks.sliding_window_view(x, weight.shape[2:], axis=(1, 2))
        x = np.einsum("chwij,ocij->ohw", patches, weight, optimize=True)
        return np.maximum(x + tensors[f"{name}.bias"][:, None, None], 0)

    for place in CONVOLUTIONS:
        x = layer(f"features.{place}", x, 1)
        if place in (2, 7, 14, 21, 28):
            x = np.max([x[:, i::2, j::2] for i in (0, 1) for j in (0, 1)], axis=0)
    fc6 = layer("pre_logits.fc1", x, 0)
    fc7 = layer("pre_logits.fc2", fc6, 0)
    grid = x.reshape(-1, 49).T
    return {"grid": grid, "pooled": x.mean(axis=(1, 2)), "fc6": fc6.ravel(), "fc7": fc7.ravel()}


@pytest.mark.parametrize("layer", ["fc7", "fc6", "pooled", "grid"])
def test_features_equal_a_forward_pass_in_numpy_on_the_middle(tmp_path, layer):
    path = tmp_path / "weights.safetensors"
    expected = reference(save_tiny_vgg(path), PIXELS[16:240, 48:272])[layer]
    column = read(save(tmp_path / "a.png"), image_layer=layer, image_weights=str(path))
    assert expected.std() > 0.01
    assert column.kind == ("sequence" if layer == "grid" else "vector")
    np.testing.assert_allclose(column.rows[0], expected, rtol=1e-4, atol=1e-5)


def test_scaling_stays_what_saved_runs_were_trained_on(tmp_path):
    picture = read_picture(save(tmp_path / "a.png", PIXELS[:100, :150]))
    assert picture[::100, ::100, 0].tolist() == [[67, 106, 49], [21, 104, 23], [71, 202, 50]]


def test_torchvision_names_give_the_same_parameters(tmp_path, weights):
    save_tiny_vgg(tmp_path / "other.safetensors", dense=("classifier.0", "classifier.3"))
    first, second = (vgg.load_vgg16(tmp_path / f"{n}.safetensors") for n in ("tiny", "other"))
    assert jax.tree.all(jax.tree.map(np.array_equal, first, second))


def test_every_layer_has_a_gradient(weights):
    batch = PIXELS[None, :224, :224].astype(np.float32) / 255
    gradients = jax.jit(jax.grad(lambda p: vgg.vgg16(p, batch).sum()))(vgg.load_vgg16(weights))
    sizes = [np.abs(leaf).max() for leaf in jax.tree.leaves(gradients)]
    assert len(sizes) == 30 and all(0 < size < np.inf for size in sizes)


def test_exif_orientation_is_honoured(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = save(tmp_path / "turned.png", np.rot90(PIXELS), exif=exif)
    np.testing.assert_array_equal(read_picture(turned), read_picture(save(tmp_path / "a.png")))


def test_greys_of_any_depth_and_palettes_become_rgb(tmp_path):
    grey = PIXELS[..., 0]
    expected = read_picture(save(tmp_path / "rgb.png", np.dstack([grey] * 3)))
    indexed = Image.fromarray(255 - grey)
    indexed.putpalette([255 - index for index in range(256) for _ in "RGB"])
    indexed.save(tmp_path / "palette.png")
    save(tmp_path / "grey.png", grey)
    save(tmp_path / "deep.png", grey.astype(np.uint16) * 257)
    save(tmp_path / "float.tif", grey.astype(np.float32) / 255)
    for name in ("palette.png", "grey.png", "deep.png", "float.tif"):
        np.testing.assert_array_equal(read_picture(tmp_path / name), expected, err_msg=name)


def test_what_is_transparent_is_white(tmp_path):
    alpha = np.where(PIXELS[..., :1] > 100, 255, 0).astype(np.uint8)
    clear = save(tmp_path / "clear.png", np.dstack([PIXELS, alpha]))
    white = save(tmp_path / "white.png", np.where(alpha, PIXELS, 255))
    np.testing.assert_array_equal(read_picture(clear), read_picture(white))


@pytest.mark.parametrize(
    ("mode", "size"), [("RGB", (1, 1)), ("CMYK", (9, 700)), ("RGB", (2100,) * 2)]
)
def test_jpegs_of_any_size_and_ink_keep_their_colour(tmp_path, mode, size):
    Image.new("RGB", size, (200, 100, 50)).convert(mode).save(tmp_path / "a.jpg")
    expected = np.broadcast_to([200, 100, 50], (224, 224, 3))
    np.testing.assert_allclose(read_picture(tmp_path / "a.jpg"), expected, atol=3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_damaged_and_huge_pictures_are_listed(tmp_path, weights):
    cut = save(tmp_path / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[:5000])
    (tmp_path / "junk.png").write_text("not a picture")
    # Only headers: the refusal cannot have come from decoding.
    for side in (12_500, 60_000):
        (tmp_path / f"{side}.pgm").write_text(f"P5 {side} {side} 255 ")
    paths = [tmp_path / name for name in ("cut.jpg", "junk.png", "12500.pgm", "60000.pgm")]
    damaged, huge = refusal(*paths, image_weights=weights).split("; ")
    assert "cut.jpg (line 2)" in damaged and "junk.png (line 3)" in damaged
    assert all(words in huge for words in ("150,000,000 pixels", "(line 4)", "(line 5)"))


def test_the_cache_spares_the_network_until_the_weights_change(tmp_path, weights, monkeypatch):
    path = save(tmp_path / "a.png")
    first = read(path, image_weights=weights).rows
    with monkeypatch.context() as patch:
        patch.delattr(images, "_forward")
        np.testing.assert_array_equal(read(path, image_weights=weights).rows, first)
    save_tiny_vgg(weights, seed=1)
    assert not np.allclose(read(path, image_weights=weights).rows, first)


def test_a_failed_download_is_tried_once_and_names_the_mend(tmp_path, monkeypatch):
    tries = []

    def offline(*arguments, revision):
        tries.append((*arguments, revision))
        raise ConnectionError("no route\nto the host")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    assert "set data.media.image_weights" in refusal(*[save(tmp_path / "a.png")] * 5)
    assert tries == [("timm/vgg16.tv_in1k", "model.safetensors", vgg.REVISION)]


def test_missing_or_wrong_weights_are_refused(tmp_path):
    path = save(tmp_path / "a.png")
    assert "data.media.image_weights" in refusal(path, image_weights=str(tmp_path / "gone"))
    assert "does not hold VGG-16's weights" in refusal(path, image_weights=str(path))
