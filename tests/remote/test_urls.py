"""Files on a real web server."""

import os

import numpy as np
import programs
import pytest
import safetensors.numpy
import zarr
from certificates import Authority
from proxy import Proxy, Reply
from samples import ARRAY, GAPPY, write_zarr
from served import assert_same, assert_says

DIRECT = {"no_proxy": "*"}


@pytest.fixture
def files(tmp_path):
    (folder := tmp_path / "files/a b").mkdir(parents=True)
    return folder


def test_a_prefix_serves_names_and_cannot_be_listed(serve, nginx, files):
    np.save(files / "a.npy", ARRAY)
    served = serve(folder=f"http://127.0.0.1:{nginx(files.parent)}/a%20b", env=DIRECT)
    assert_same(served["a"][...], ARRAY)
    assert "NOT_FOUND" in served.refusal("missing/too")
    with pytest.raises(Exception, match="cannot be listed"):
        served.names()


def test_a_checkpoints_keys_cost_no_request_each(serve, nginx, files):
    safetensors.numpy.save_file({f"k/{i}": ARRAY for i in range(50)}, files / "m.safetensors")
    url = f"http://127.0.0.1:{nginx(files)}/"
    served = serve("--lookup-ttl=600", folder=url, env=DIRECT)
    served["m/k/0"]
    before = served.metric("remote_requests_total")
    assert len([served[f"m/k/{i}"] for i in range(50)]) == 50
    assert served.metric("remote_requests_total") == before


@pytest.mark.parametrize("version", [2, 3])
def test_a_url_of_one_file_or_one_store(serve, nginx, files, version):
    np.savez(files / "p.npz", a=ARRAY, b=ARRAY)
    zarr.create_group(files / "g.zarr", zarr_format=version).create_group("sub")
    for name in "t", "sub/u":
        write_zarr(files / "g.zarr" / name, zarr_format=version)
    zarr.consolidate_metadata(files / "g.zarr")
    url = f"http://127.0.0.1:{nginx(files, 'if ($args != sig=1) { return 403; }')}"
    file, store = (serve(folder=f"{url}/{end}?sig=1", env=DIRECT) for end in ("p.npz", "g.zarr/"))
    assert file.names() == ["p/a", "p/b"] and "g/t" not in file.client
    assert store.names() == ["g/sub/u", "g/t"] and "p/a" not in store.client
    assert_same(store["g/sub/u"][...], GAPPY)
    refusal = serve(folder=f"{url}/p.npz?secret", env=DIRECT).refusal("p/a")
    assert "403" in refusal and "secret" not in refusal
    assert_says(serve(folder=f"{url}/q.npz?sig=1", env=DIRECT).refusal("q/a"), "'q.npz'", "missing")


def test_a_token_goes_to_the_hub_and_not_where_it_redirects(serve, nginx, files, tmp_path):
    np.save(files / "a.npy", ARRAY)
    (token := tmp_path / "token").write_text("hf_secret\r\n")
    with Proxy(nginx(files)) as storage, Proxy(None) as hub:

        def redirect(request):
            if request.headers["Authorization"] != "Bearer hf_secret":
                return Reply(401)
            return Reply(302, b"moved", {"Location": storage.endpoint + request.path})

        hub.answer = redirect
        served = serve("--url-token-file", token, folder=hub.endpoint, env=DIRECT)
        assert_same(served["a"][...], ARRAY)
        assert storage.log and not any("Authorization" in each.headers for each in storage.log)
        assert_says(serve(folder=hub.endpoint, env=DIRECT).refusal("a"), "401", "--url-token-file")

        hub.answer = lambda _: Reply(302, headers={"Location": f"file://{files}/a.npy"})
        assert_says(served.refusal("b"), "IO_ERROR", "file")
        flags = [
            "--data",
            hub.endpoint,
            "--mount",
            f"m={storage.endpoint}",
            "--url-token-file",
            token,
        ]
        assert "would go to both" in programs.run("tensorslice-server", *flags).stderr


def test_https_checks_the_certificate(serve, nginx, files, tmp_path):
    np.save(files / "a.npy", ARRAY)
    authority = Authority(tmp_path)
    pair = authority.issue("web")
    port = nginx(files, f"ssl_certificate {pair[0]}; ssl_certificate_key {pair[1]};", "ssl")
    url = f"https://127.0.0.1:{port}/a.npy"
    assert_says(serve(folder=url, env=DIRECT).refusal("a"), "IO_ERROR", "certificate")
    trusting = serve(folder=url, env=DIRECT | {"SSL_CERT_FILE": str(authority.certificate)})
    assert_same(trusting["a"][...], ARRAY)


def test_a_change_shows_where_the_server_ignores_if_match(serve, nginx, files):
    np.save(files / "a.npy", np.zeros(9999))
    os.utime(files / "a.npy", (1e9, 1e9))  # A young file would be looked up anew for each read.
    with Proxy(nginx(files)) as proxy:
        proxy.answer = lambda request: request.forward(without="If-Match")
        served = serve("--lookup-ttl=600", folder=proxy.endpoint, env=DIRECT)
        assert served["a"][-1] == 0
        np.save(files / "a.npy", np.ones(19999))
        assert "SOURCE_CHANGED" in served.refusal("a", -1)
        assert served["a"][-1] == 1
