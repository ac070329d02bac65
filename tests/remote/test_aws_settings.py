"""The same files and variables lead the server where they lead boto3.

Neither reaches a store: boto3 stops before it sends, and the server has a proxy that refuses all.
"""

import json
import re
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import boto3
import numpy as np
import pytest
from minio import KEY, SECRET, aws_variables
from proxy import Proxy, Reply
from samples import ARRAY
from served import assert_same, assert_says
from waiting import eventually

NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
AT = "endpoint_url = http://{}.invalid:9000\n".format
KEYS = "aws_access_key_id = {}\naws_secret_access_key = s\n".format
ANSWER = {"Version": 1, "AccessKeyId": "process", "SecretAccessKey": "s", "SessionToken": "t"}
PROCESS = f"credential_process = printf %s '{json.dumps(ANSWER)}'\n"
SERVICES = f"[services mine]\nsts =\n  {AT('sts')}s3 =\n  {AT('services')}"
DEFAULT = f"[default]\n{AT('default')}{KEYS('default')}"
OF_AWS = f"[default]\n{KEYS('k')}region = eu-west-1\n"

# Each has the config file, the credentials file, and variables.
CASES = {
    "services": (f"{DEFAULT}services = mine\n{SERVICES}", "", {}),
    "a variable over services": (
        f"{DEFAULT}services = mine\n{SERVICES}",
        "",
        {"AWS_ENDPOINT_URL": "http://variable.invalid"},
    ),
    "services of others": (
        f"{DEFAULT}services = a b\n[services 'a b']\nsts =\n  {AT('x')}",
        "",
        {},
    ),
    "the default profile's variable": (
        f"{DEFAULT}[profile a]\n{AT('a')}{KEYS('a')}[profile b]\n{AT('b')}{KEYS('b')}",
        "",
        {"AWS_DEFAULT_PROFILE": "a", "AWS_PROFILE": "b"},
    ),
    "quotes": (
        f'{DEFAULT}[profile  "my lab"]\n{AT("lab")}',
        f"[my lab]\n{KEYS('lab')}",
        {"AWS_PROFILE": "my lab"},
    ),
    "a section that is no profile": (
        f"[profile a]\n{AT('a')}[a]\n{AT('no')}",
        f"[a]\n{KEYS('a')}",
        {"AWS_PROFILE": "a"},
    ),
    "keys of one file": (f"{DEFAULT}aws_session_token = old\n", f"[default]\n{KEYS('shared')}", {}),
    "a process over the config file": (DEFAULT + PROCESS, "", {}),
    "the credentials file over a process": (DEFAULT + PROCESS, f"[default]\n{KEYS('shared')}", {}),
    "variables over all": (
        DEFAULT + PROCESS,
        "",
        {"AWS_ACCESS_KEY_ID": "v", "AWS_SECRET_ACCESS_KEY": "s"},
    ),
    "virtual": (f"{DEFAULT}s3 =\n  addressing_style = virtual\nregion = us-west-2\n", "", {}),
    "virtual at an address": (
        f"{OF_AWS}endpoint_url = http://127.0.0.1:1\ns3 =\n  addressing_style = virtual\n",
        "",
        {},
    ),
    "AWS": (OF_AWS, "", {}),
    "path": (f"{OF_AWS}s3 =\n  addressing_style = path\n", "", {}),
    "ignored endpoints": (f"{OF_AWS}{AT('no')}ignore_configured_endpoint_urls = True\n", "", {}),
    "FIPS and IPv6": (
        f"{OF_AWS}use_fips_endpoint = true\n",
        "",
        {"AWS_USE_DUALSTACK_ENDPOINT": "true"},
    ),
}


def variables_for(tmp_path, config, credentials="", **more):
    (tmp_path / "config").write_text(config)
    (tmp_path / "credentials").write_text(credentials)
    files = {
        "AWS_CONFIG_FILE": tmp_path / "config",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "credentials",
    }
    return {name: str(path) for name, path in files.items()} | NO_KEYS | more


def destination_of(url, headers):
    """Of HTTPS, a proxy sees only the host."""
    parts = urlsplit(url)
    if parts.scheme == "https":
        return parts.hostname
    key, region = re.search("Credential=(.*?)/.*?/(.*?)/", headers["Authorization"]).groups()
    return parts.netloc, parts.path.rstrip("/"), key, region, headers.get("X-Amz-Security-Token")


class Unsent(BaseException):
    pass


def destination_of_boto3(variables, monkeypatch):
    def stop(request, **_):
        headers = {k: v.decode() if isinstance(v, bytes) else v for k, v in request.headers.items()}
        raise Unsent(destination_of(request.url, headers))

    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value) if value else patch.delenv(name, raising=False)
        client = boto3.Session().client("s3")
        client.meta.events.register("before-send", stop)
        with pytest.raises(Unsent) as unsent:
            client.list_objects_v2(Bucket="scans")
    return unsent.value.args[0]


def destination_of_ours(variables, serve):
    with Proxy(None) as proxy:
        proxy.answer = lambda _: Reply(403)
        proxies = {"http_proxy": proxy.endpoint, "https_proxy": proxy.endpoint, "no_proxy": "none"}
        serve(folder="s3://scans", env=variables | proxies).refusal("a")
    first = proxy.log[0]
    return destination_of(
        ("https://" if first.command == "CONNECT" else "") + first.path, first.headers
    )


@pytest.mark.parametrize("case", CASES)
def test_against_boto3(serve, tmp_path, monkeypatch, case):
    config, credentials, more = CASES[case]
    variables = aws_variables("", AWS_REGION="") | variables_for(
        tmp_path, config, credentials, **more
    )
    assert destination_of_ours(variables, serve) == destination_of_boto3(variables, monkeypatch)


@pytest.mark.parametrize(
    "source", ["AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]
)
def test_a_containers_agent(serve, tmp_path, monkeypatch, source):
    (tmp_path / "token").write_text("Basic pod")
    expiry = (datetime.now(UTC) + timedelta(hours=1)).strftime("%FT%TZ")
    keys = json.dumps(
        {"AccessKeyId": "pod", "SecretAccessKey": "s", "Token": "t", "Expiration": expiry}
    )
    with Proxy(None) as agent:
        agent.answer = lambda r: Reply(
            200 if r.headers["Authorization"] == "Basic pod" else 401, keys.encode()
        )
        variables = aws_variables("http://store.invalid", **NO_KEYS) | {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{agent.endpoint}/v1/credentials",
            source: str(tmp_path / "token") if source.endswith("FILE") else "Basic pod",
        }
        ours = destination_of_ours(variables, serve)
        assert ours == destination_of_boto3(variables, monkeypatch) and ours[2] == "pod"


@pytest.mark.parametrize(
    ("setting", "variables", "words"),
    [
        ("sso_session = work", {}, ["sso_session", "credential_process = aws configure"]),
        ("role_arn = r\nsource_profile = p", {}, ["role_arn", "credential_process"]),
        ("credential_process = sh -c 'echo SECRET >&2; exit 3'", {}, ["'sh'", "status 3"]),
        ("credential_process = echo SECRET", {}, ["credential_process must give"]),
        ("credential_process = no-such-program", {}, ["credential_process", "no-such-program"]),
        (
            "",
            {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "http://127.agent.invalid/"},
            ["must be https"],
        ),
    ],
)
def test_sources_that_fail_are_named(bucket, tmp_path, setting, variables, words):
    served = bucket.serve(**variables_for(tmp_path, f"[default]\n{setting}\n", **variables))
    assert_says(refusal := served.refusal("a"), "ACCESS_DENIED", *words)
    assert "SECRET" not in refusal + served.server.log() and bucket.proxy.log == []


def test_a_process_is_run_once_for_many_and_again_after_an_expired_token(bucket, tmp_path):
    names = [f"a{number}" for number in range(20)]
    for name in names:
        np.save(bucket.folder / f"{name}.npy", ARRAY)
    role = {"RoleArn": "arn:aws:iam::123456789012:role/any", "RoleSessionName": "test"}
    old, new = (bucket.minio.client("sts").assume_role(**role)["Credentials"] for _ in range(2))
    (answers := tmp_path / "the answers").write_text(
        json.dumps([new, old], default=datetime.isoformat)
    )
    (program := tmp_path / "pop.py").write_text(
        "import json, pathlib, sys\n"
        "left = json.loads((path := pathlib.Path(sys.argv[1])).read_text())\n"
        "print(json.dumps(left.pop() | {'Version': 1}))\n"
        "path.write_text(json.dumps(left))\n"
    )
    config = f'[default]\ncredential_process = {sys.executable} {program} "{answers}"\n'
    served = bucket.serve("--cache-size=0", **variables_for(tmp_path, config))
    assert_same(served.client.stack([(name, 0) for name in names]), np.stack([ARRAY[0]] * 20))
    assert len(json.loads(answers.read_text())) == 1
    expired, refusal = (
        [old["SessionToken"]],
        Reply(400, b"<Error><Code>ExpiredToken</Code></Error>"),
    )
    bucket.proxy.answer = lambda r: (
        refusal if r.headers["x-amz-security-token"] in expired else r.forward()
    )
    assert_same(served.client.stack([(name, 1) for name in names]), np.stack([ARRAY[1]] * 20))
    expired.append(new["SessionToken"])
    assert_says(served.refusal("a0"), "ACCESS_DENIED", "credential_process")


def test_a_slow_process_outlasts_the_calls_that_wait_for_it(bucket, tmp_path):
    np.save(bucket.folder / "a.npy", ARRAY)
    keys = {"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET}
    (answer := tmp_path / "answer").write_text(json.dumps(keys))
    config = f"[default]\ncredential_process = sh -c 'sleep 2; cat {answer}'\n"
    client = bucket.serve(**variables_for(tmp_path, config)).client

    def is_served():
        with suppress(TimeoutError):
            return client.read("a", timeout=1).shape == ARRAY.shape

    eventually(is_served)


def test_anonymous_access_and_requester_pays(bucket):
    np.save(bucket.folder / "a.npy", ARRAY)
    bucket.allow_anyone("s3:GetObject", "s3:ListBucket")
    for flags, headers in {
        "--no-sign-request": (False, None),
        "--requester-pays": (True, "requester"),
        "--immutable": (True, None),
    }.items():
        bucket.proxy.log.clear()
        assert_same(bucket.serve(flags)["a"][...], ARRAY)
        sent = {
            ("Authorization" in r.headers, r.headers["x-amz-request-payer"])
            for r in bucket.proxy.log
        }
        assert sent == {headers}
