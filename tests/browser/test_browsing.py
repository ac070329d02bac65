"""The server's own page, and what other sites can do through a browser."""

import io
import shlex
import sys
from contextlib import ExitStack

import neuroglancer
import numpy as np
import programs
import pytest
import xarray as xr
import zarr
from PIL import Image
from waiting import eventually
from web import FLAGS, Web

sys.path.append(str(programs.ROOT / "client/python/src"))
import tensorslice

NAME = "<img src=x onerror=alert(1)> &amp; \"'#?%41"
CAPTION = "document.getElementById('caption').textContent"
PIXELS = """(() => {
  const image = document.querySelector("#drawing img");
  const size = [image.naturalWidth, image.naturalHeight];
  const canvas = new OffscreenCanvas(...size).getContext("2d");
  canvas.drawImage(image, 0, 0);
  return [size.toReversed(), [...canvas.getImageData(0, 0, ...size).data]];
})()"""
FORMS = "[...document.querySelectorAll('#forms dd')].map(each => each.textContent)"


def climate():
    day, lat, lon = np.ogrid[:30, 1.5:-1.5:120j, -3.1:3.1:240j]
    heat = (
        245
        + 55 * np.cos(lat)
        + 9 * np.sin(3 * lon + day / 4 + 2 * np.sin(4 * lat)) * np.sin(2 * lat)
    )
    labels = {"units": "K", "long_name": "air temperature"}
    dims = ("time", "lat", "lon")
    data = {"tas": (dims, heat, labels), "station": ("site", ["Oslo", "Lima"])}
    return xr.Dataset(data, {"lat": np.degrees(lat.ravel()), "lon": np.degrees(lon.ravel())})


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 270, "_FillValue": -32768}
    climate().to_netcdf(folder / "climate.nc", encoding={"tas": packing})
    np.save(folder / "cube.npy", np.arange(4 * 6 * 8, dtype="f4").reshape(4, 6, 8))
    zarr.create_array(folder / NAME, data=np.array([NAME], "T"), attributes={NAME: NAME})
    for name, shape in {"volume": (5000, 5000, 1000), "plane": (160_000, 160_000)}.items():
        np.lib.format.open_memmap(folder / f"{name}.npy", "w+", "f4", shape)
    return folder


@pytest.fixture
def serve(data):
    with ExitStack() as stack:

        def serve(*flags):
            server = stack.enter_context(programs.Server("--data", data, *FLAGS, *flags))
            return server, Web(server)

        yield serve


def save(tab, name):
    (folder := programs.ROOT / "build/screenshots").mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.png").write_bytes(picture := tab.screenshot())
    return np.array(Image.open(io.BytesIO(picture)).convert("RGB"))


def test_by_keyboard_to_a_plane_whose_address_can_be_shared(browser, serve):
    _, web = serve()
    tab = browser.open(web.url)
    tab.wait_for("document.activeElement.textContent == 'climate/'")
    tab.press("Tab", "Tab", "Enter")
    tab.wait_for(f"{CAPTION} == '[2, :, :]: min 96, max 143, mean 119.5'")
    tab.press("Tab", "ArrowRight")
    caption = "[3, :, :]: min 144, max 191, mean 167.5"
    tab.wait_for(f"{CAPTION} == '{caption}'")
    shared = browser.open(tab.value_of("location.href").replace("viridis", "gray"))
    assert shared.wait_for(CAPTION) == caption
    shape, pixels = shared.value_of(PIXELS)
    assert shape == [6, 8] and pixels[::4] == np.round(np.linspace(0, 255, 48)).tolist()
    shared.press("Tab", "Tab", "Tab", "Home")
    shared.wait_for(f"{CAPTION}.startsWith('[3, 3, :]: min 168')")
    assert shared.value_of("document.querySelector('#drawing path').getTotalLength()") > 7
    shared.value_of("document.getElementById('summarize').click()")
    shared.wait_for("document.getElementById('summary').textContent == 'min 0, max 191, mean 95.5'")
    loaded = shared.value_of("performance.getEntriesByType('resource').map(each => each.name)")
    assert loaded and all(url.startswith(web.url) for url in loaded)


@pytest.mark.parametrize("address", ["name=climate/tas", "name=cube&axes=2,0&at=0,4,0"])
def test_the_forms_give_what_is_shown(browser, serve, tmp_path, monkeypatch, address):
    monkeypatch.setenv("no_proxy", "*")
    server, web = serve()
    tab = browser.open(f"{web.url}/#{address}", height=860)
    tab.wait_for(CAPTION)
    save(tab, address.split("=")[1].split("&")[0].replace("/", "-"))
    is_cube = "cube" in address
    expected = np.arange(192).reshape(4, 6, 8)[:, 4].T if is_cube else climate().tas[15].values
    python, shell, url, store = tab.value_of(FORMS)
    server.command(*shlex.split(shell)[1:], cwd=tmp_path, check=True)
    with tensorslice.connect(server.address) as client:
        results = [eval(python, {"client": client}), np.load(tmp_path / "part.npy")]
    results.append(np.load(np.lib.npyio.DataSource(tmp_path).open(url, "rb")))
    for result in results:
        np.testing.assert_allclose(result, expected, atol=0.006)
    assert zarr.open_array(store, mode="r").ndim == 3
    assert tab.value_of(PIXELS)[0] == list(expected.shape)


def test_names_attributes_and_texts_stay_text(browser, serve):
    tab = browser.open(serve()[1].url, width=400)
    tab.wait_for("document.querySelector('#entries a')?.href")
    tab.value_of("[...document.links].find(link => link.text.includes('onerror')).click()")
    tab.wait_for(CAPTION)
    assert tab.value_of("document.getElementById('title').textContent") == NAME
    assert tab.value_of("document.getElementById('attributes').textContent") == NAME * 2
    assert tab.value_of("JSON.parse(document.querySelector('pre').textContent)") == NAME
    assert tab.value_of("document.images.length") == 0
    assert tab.value_of("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("name", ["volume", "plane"])
def test_the_picture_of_100_gb_is_a_sample(browser, serve, name):
    tab = browser.open(f"{serve()[1].url}/#name={name}")
    assert tab.wait_for(CAPTION).startswith("A sample")
    assert all(32 <= side <= 512 for side in tab.value_of(PIXELS)[0])
    entries = tab.value_of("performance.getEntriesByType('resource').map(each => each.toJSON())")
    [picture] = [entry for entry in entries if "format=png" in entry["name"]]
    print(f"\nthe first picture of {name} came after {picture['responseEnd']:.0f} ms")


def test_the_page_asks_for_a_token(browser, serve, tmp_path):
    (tmp_path / "tokens").write_text("s3cret read-only")
    tab = browser.open(f"{serve('--token-file', tmp_path / 'tokens')[1].url}/#name=cube")
    tab.wait_for("document.activeElement.id == 'token'")
    tab.call("Input.insertText", text="s3cret")
    tab.press("Enter")
    assert tab.wait_for(CAPTION).startswith("[2, :, :]")
    assert "s3cret" not in tab.value_of("location.href + document.body.innerText")


def test_neuroglancer_draws_an_ome_zarr_only_if_its_origin_is_named(browser, serve, data):
    """The image is a white disc."""
    y, x = np.ogrid[-128:128, -128:128]
    disc = np.broadcast_to(255 * (x * x + y * y < 100**2), (4, 256, 256)).astype("u1")
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    levels = [
        {"path": str(n), "coordinateTransformations": [{"type": "scale", "scale": [1, 2**n, 2**n]}]}
        for n in range(2)
    ]
    attributes = {"multiscales": [{"version": "0.4", "axes": axes, "datasets": levels}]}
    group = zarr.create_group(data / "slide.zarr", zarr_format=2, attributes=attributes)
    for n in range(2):
        group.create_array(str(n), data=disc[:, :: 2**n, :: 2**n], chunks=(1, 100, 100))
    viewer = neuroglancer.Viewer()
    origin = viewer.get_viewer_url().partition("/v/")[0]
    (_, closed), (_, web) = serve(), serve("--http-origin", origin)
    for version in 2, 3:
        with viewer.txn() as state:
            source = f"zarr{version}://{web.url}/zarr/v{version}/slide"
            state.layers["slide"] = neuroglancer.ImageLayer(source=source, opacity=1)
            state.dimensions = neuroglancer.CoordinateSpace(
                names=list("zyx"), units="um", scales=[1] * 3
            )
            state.layout, state.cross_section_scale, state.position = "yz", 1, [2, 128, 128]
        tab = browser.open(viewer.get_viewer_url(), 600, 500)

        def white_pixels(tab=tab, version=version):
            return (save(tab, f"neuroglancer-{version}") == 255).all(axis=2).sum()

        eventually(lambda: abs(white_pixels() / (np.pi * 100**2) - 1) < 0.1)
    reads = "fetch('%s/slice/cube').then(reply => reply.ok, () => false)"
    draws = "Object.assign(new Image(), {src: '%s/slice/cube?view=0&format=png'}).decode()"
    assert [tab.value_of(reads % each.url) for each in (web, closed)] == [True, False]
    assert tab.value_of(draws % closed.url + ".then(() => true, () => false)") is False
