"""AWS's ways of giving credentials, against a server that checks signatures."""

import codecs
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import numpy as np
import programs
import pytest
from minio import KEY, SECRET, aws_variables
from proxy import Reply
from samples import ARRAY, write_zarr
from served import assert_same, assert_says

NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


@pytest.fixture(autouse=True)
def sample(bucket):
    np.save(bucket.folder / "a.npy", ARRAY)


def temporary_keys(minio):
    role = {"RoleArn": "arn:aws:iam::123456789012:role/any", "RoleSessionName": "test"}
    return minio.client("sts").assume_role(**role)["Credentials"]


def test_wrong_keys_are_named_as_the_cause_and_never_shown(bucket):
    served = bucket.serve("--log-level=debug", AWS_SECRET_ACCESS_KEY="wrong-secret")
    refusal = served.refusal("a")
    assert_says(refusal, "ACCESS_DENIED", "SignatureDoesNotMatch", bucket.url)
    assert not any(word in refusal + served.server.log() for word in ("wrong-secret", KEY))
    assert_says(
        bucket.serve(**NO_KEYS).refusal("a"), "403", "no AWS credentials", "credential_process"
    )
    assert_says(bucket.serve(AWS_SECRET_ACCESS_KEY="").refusal("a"), "AWS_SECRET_ACCESS_KEY")


def test_a_session_token(bucket):
    keys = temporary_keys(bucket.minio)
    names = {"ACCESS_KEY_ID": "AccessKeyId", "SECRET_ACCESS_KEY": "SecretAccessKey"}
    variables = {f"AWS_{name}": keys[key] for name, key in names.items()}
    assert "ACCESS_DENIED" in bucket.serve(**variables).refusal("a")
    assert_same(bucket.serve(**variables, AWS_SESSION_TOKEN=keys["SessionToken"])["a"][...], ARRAY)


def test_anonymous_access_where_nothing_may_be_listed(bucket):
    write_zarr(bucket.folder / "z.zarr")
    bucket.allow_anyone("s3:GetObject")
    served = bucket.serve(**NO_KEYS)
    assert_same(served["a"][...], ARRAY)
    assert_same(served["z"][:4], ARRAY[:4])
    assert not any("Authorization" in request.headers for request in bucket.proxy.log)
    with pytest.raises(PermissionError, match="cannot list"):
        served.names()


@pytest.mark.parametrize(
    "spell",
    [
        str.encode,
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace(" = ", "=").replace("aws_access", "AWS_ACCESS").encode(),
        lambda text: text.replace("\n", " \n\n# a remark\n  ").encode(),
    ],
)
def test_a_profile_that_is_rewritten(bucket, tmp_path, spell):
    def write(secret):
        section = "[{}]\naws_access_key_id = {}\naws_secret_access_key = {}\n".format
        text = section("default", "x", "y") + section("mine", KEY, secret) + section("z", "x", "y")
        (tmp_path / "credentials").write_bytes(spell(text))

    write("old")
    (tmp_path / "config").write_text(
        f"[profile mine]\nendpoint_url = {bucket.proxy.endpoint}\nregion = us-east-1\n"
        "s3 =\n  region = nested\n"
    )
    served = bucket.serve(
        AWS_SHARED_CREDENTIALS_FILE=str(tmp_path / "credentials"),
        AWS_CONFIG_FILE=str(tmp_path / "config"),
        AWS_PROFILE="mine",
        AWS_REGION="",
        **NO_KEYS,
    )
    assert "SignatureDoesNotMatch" in served.refusal("a")
    write(SECRET)
    time.sleep(1.1)
    assert_same(served["a"][...], ARRAY)


def test_a_web_identity_is_renewed_before_it_expires(bucket, tmp_path):
    """The proxy plays STS, and hands out the real server's temporary keys."""
    (token_file := tmp_path / "token").write_text("first.token\n")
    asked, expiries = [], {}

    def answer(request):
        if request.command == "GET":
            assert datetime.now(UTC) < expiries[request.headers["x-amz-security-token"]]
            return request.forward()
        asked.append({key: value for key, [value] in parse_qs(request.body.decode()).items()})
        keys = temporary_keys(bucket.minio)
        expiries[keys["SessionToken"]] = datetime.now(UTC) + timedelta(seconds=4)
        keys["Expiration"] = expiries[keys["SessionToken"]].isoformat()
        text = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
        for tag in (
            "Credentials",
            *(f"AssumeRoleWithWebIdentity{s}" for s in ("Result", "Response")),
        ):
            text = f"<{tag}>{text}</{tag}>"
        return Reply(200, text.encode())

    bucket.proxy.answer = answer
    role = "arn:aws:iam::123456789012:role/reader"
    identity = {"AWS_WEB_IDENTITY_TOKEN_FILE": str(token_file), "AWS_ROLE_ARN": role}
    served = bucket.serve("--log-level=debug", **identity, **NO_KEYS)
    assert_same(served["a"][...], ARRAY)
    token_file.write_text("second.token")
    while len(asked) < 2:
        assert_same(served["a"][...], ARRAY)
    assert [form["WebIdentityToken"] for form in asked] == ["first.token", "second.token"]
    assert (asked[0]["Action"], asked[0]["RoleArn"]) == ("AssumeRoleWithWebIdentity", role)
    assert served.metric("remote_retries_total") == 0
    assert not any(secret in served.server.log() for secret in ("first.token", *expiries))

    refusal = b"<ErrorResponse><Error><Code>InvalidIdentityToken</Code></Error></ErrorResponse>"
    bucket.proxy.answer = lambda _: Reply(400, refusal)
    assert_says(bucket.serve(**identity, **NO_KEYS).refusal("a"), "STS", "InvalidIdentityToken")


@pytest.mark.parametrize(
    ("flags", "variables", "words"),
    [
        (["--data=s3://"], {}, "bucket's name"),
        (["--data=gs://b"], {}, "AWS_ENDPOINT_URL"),
        (["--data=s3://b"], {"AWS_PROFILE": "nobody"}, "'nobody'"),
        (["--data=s3://b"], {"AWS_ENDPOINT_URL": "127.0.0.1:1"}, "must start with"),
        (["--data=s3://b", "--writable"], {}, "needs a folder"),
        (["--mount=s3://b"], {}, "NAME=WHERE"),
        (["--mount=a/b=s3://b"], {}, "one plain part"),
        (["--mount=a=s3://b", "--mount=a=s3://c"], {}, "used once"),
        (["--mount=a=/missing"], {}, "the mount 'a'"),
    ],
)
def test_a_bad_setting_stops_the_server(bucket, flags, variables, words):
    env = aws_variables(bucket.proxy.endpoint, **variables)
    done = programs.run("tensorslice-server", "--listen=127.0.0.1:0", *flags, env=env)
    assert done.returncode != 0 and words in done.stderr
