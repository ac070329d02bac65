"""The Helm chart, on a real Kubernetes control plane. It has no node, so pods are admitted and
never started; instead the server is run here with the settings of an admitted pod."""

import json
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import numpy as np
import programs
import pytest
import tools
import waiting
from certificates import Authority
from command import assert_fails
from minio import KEY, SECRET
from replicas import download, fetch, run
from watched import eventually

CHART = tools.DEPLOY / "helm/tensorslice"

VARIANTS = {
    "defaults": {},
    "dataset": {
        "replicas": 3,
        "http": {"enabled": True, "hosts": ["data.example.org"], "origins": ["https://a.example"]},
        "data": {"existingClaim": "scans", "subPath": "2024", "readMode": "map"},
        "service": {"type": "LoadBalancer", "port": 443, "annotations": {"a.example/b": "c"}},
        "disruptionBudget": {"maxUnavailable": "25%"},
        "image": {"tag": "1", "pullSecrets": [{"name": "registry"}]},
        "podSecurityContext": {"runAsUser": 1000660000, "supplementalGroups": [2000]},
        "podLabels": {"team": "vision"},
        "podAnnotations": {"a.example/b": "c"},
        "nodeSelector": {"disk": "fast"},
        "tolerations": [{"key": "storage", "operator": "Exists"}],
    },
    "bucket": {
        "bucket": {
            "url": "s3://scans/2024",
            "secretName": "keys",
            "region": "us-east-1",
            "endpoint": "http://127.0.0.1:9000",
        }
    },
    "secured": {
        "data": {
            "writable": True,
            "quota": "1GiB",
            "newClaim": {"storageClass": "nfs"},
            "joins": ["era5=daily/*:time", "stack=scan/z*:new=z"],
        },
        "tls": {"secretName": "certificate", "requireClientCertificate": True},
        "tokens": {"secretName": "tokens"},
        "server": {
            "shutdownDelaySeconds": 1,
            "extraArgs": ["--log-level=debug"],
            "extraEnv": [{"name": "TENSORSLICE_STALL_TIMEOUT", "value": "120"}],
        },
        "autoscaling": {"enabled": True},
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    },
}

# Stands in for the Prometheus Operator's definition, and checks no field.
SERVICE_MONITORS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


def kubectl(*arguments, **options):
    return tools.output("kubectl", *arguments, **options)


def get(namespace, kind, labels=None):
    selector = ",".join(f"{key}={value}" for key, value in (labels or {}).items())
    return json.loads(kubectl("-n", namespace, "get", kind, "-l", selector, "-o", "json"))["items"]


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    authority = Authority(folder)
    certificate, key = authority.issue("kubernetes")
    users = folder / "users.csv"
    users.write_text("secret,admin,1,system:masters\n")
    api_flags = {
        "etcd-servers": "http://127.0.0.1:2379",
        "bind-address": "127.0.0.1",
        "advertise-address": "192.0.2.1",  # May not be loopback. Nothing connects to it.
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": "10.96.0.0/24",
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": users,
        "service-account-issuer": "https://127.0.0.1",
        "service-account-key-file": certificate,
        "service-account-signing-key-file": key,
    }
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("HOME", str(folder))
        patch.setenv("KUBECONFIG", str(folder / "config"))
        cluster = [
            "--server=https://127.0.0.1:6443",
            f"--certificate-authority={authority.certificate}",
        ]
        kubectl("config", "set-cluster", "test", *cluster)
        kubectl("config", "set-credentials", "admin", "--token=secret")
        kubectl("config", "set-context", "test", "--cluster=test", "--user=admin")
        kubectl("config", "use-context", "test")

        stack.enter_context(
            waiting.service(["etcd", f"--data-dir={folder}/etcd"], ("127.0.0.1", 2379))
        )
        api = ["kube-apiserver", *(f"--{flag}={value}" for flag, value in api_flags.items())]
        stack.enter_context(waiting.service(api, ("127.0.0.1", 6443)))
        ready = ["kubectl", "get", "--raw=/readyz"]
        eventually(lambda: tools.attempt(*ready).returncode == 0, seconds=180)
        manager = ["kube-controller-manager", f"--kubeconfig={folder}/config", "--secure-port=0"]
        manager += ["--leader-elect=false", "--controllers=deployment,replicaset,serviceaccount"]
        stack.enter_context(waiting.service(manager))
        kubectl("create", "-f", "-", input=SERVICE_MONITORS)
        kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield


def install(namespace, values, release="store"):
    """Installs the chart in a new namespace that enforces the restricted Pod Security level."""
    kubectl("create", "namespace", namespace)
    kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    line = [release, CHART, "-n", namespace, "--set=image.repository=tensorslice", "--values=-"]
    rendered = tools.output("helm", "template", *line, input=json.dumps(values))
    strictly = ["--dry-run=server", "--validate=strict"]
    kubectl("-n", namespace, "create", *strictly, "-f", "-", input=rendered)
    tools.output("helm", "install", *line, input=json.dumps(values))


@pytest.fixture(scope="module")
def pods(control_plane):
    """The admitted pods of each variant, which is installed in the namespace of its name."""

    def admitted(namespace):
        (deployment,) = get(namespace, "deployments")
        found = get(namespace, "pods")
        return found if len(found) == deployment["spec"]["replicas"] else None

    for name, values in VARIANTS.items():
        install(name, values)
    return {name: eventually(lambda name=name: admitted(name)) for name in VARIANTS}


@pytest.mark.parametrize(("variant", "count"), [("defaults", 2), ("dataset", 3), ("secured", 1)])
def test_pods_are_admitted_and_everything_selects_them(pods, variant, count):
    assert len(pods[variant]) == count  # The autoscaler, which would add more, does not run here.
    ports = {port["name"] for port in pods[variant][0]["spec"]["containers"][0]["ports"]}
    services = get(variant, "services")
    assert [service["spec"]["clusterIP"] == "None" for service in services] == [False, True]
    for service in services:
        assert len(get(variant, "pods", service["spec"]["selector"])) == count
        assert {port["targetPort"] for port in service["spec"]["ports"]} <= ports
    (budget,) = get(variant, "poddisruptionbudgets")
    assert len(get(variant, "pods", budget["spec"]["selector"]["matchLabels"])) == count


def test_the_autoscaler_and_the_monitor_find_their_targets(pods):
    (autoscaler,) = get("secured", "horizontalpodautoscalers")
    target = autoscaler["spec"]["scaleTargetRef"]
    kubectl("-n", "secured", "get", target["kind"], target["name"])
    (monitor,) = (one["spec"] for one in get("secured", "servicemonitors"))
    (service,) = get("secured", "services", monitor["selector"]["matchLabels"])
    assert service["metadata"]["labels"][monitor["jobLabel"]] == "tensorslice"
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]


def test_an_existing_claim_is_mounted_read_only_and_keeps_its_owners(pods):
    spec = pods["dataset"][0]["spec"]
    assert get("dataset", "persistentvolumeclaims") == []
    assert spec["volumes"][0]["persistentVolumeClaim"] == {"claimName": "scans", "readOnly": True}
    assert "fsGroup" not in spec["securityContext"]


def test_uninstalling_keeps_the_data_and_a_long_name_fits(control_plane):
    install("brief", {}, release="x" * 53)
    tools.output("helm", "uninstall", "x" * 53, "-n", "brief")
    assert get("brief", "deployments") == []
    (claim,) = get("brief", "persistentvolumeclaims")
    assert "deletionTimestamp" not in claim["metadata"]


def test_a_pod_that_may_gain_privileges_is_refused(control_plane):
    install("lax", {"securityContext": {"allowPrivilegeEscalation": True}})
    eventually(lambda: "violates PodSecurity" in json.dumps(get("lax", "replicasets")))
    assert get("lax", "pods") == []


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("replicas=2", "image.repository"),
        ("image.repository=x,tls.secretname=x", "secretname"),
        ("image.repository=x,tls.requireClientCertificate=true", "needs tls.secretName"),
        ("image.repository=x,data.readMode=mmap", "readMode"),
        ("image.repository=x,bucket.url=scans", "url"),
        ("image.repository=x,bucket.url=s3://scans,data.writable=true", "read-only"),
    ],
)
def test_bad_values_are_named(settings, complaint):
    done = tools.attempt("helm", "template", CHART, "--set", settings)
    assert done.returncode != 0 and complaint in done.stderr, done.stderr


def start_like(pod, root, secrets=None):
    """Runs the server as the pod's container would, with its mounts under `root`."""
    (container,) = pod["spec"]["containers"]
    mounts = tuple(mount["mountPath"] for mount in container["volumeMounts"])
    for mount in mounts:
        (root / mount.lstrip("/")).mkdir(parents=True, exist_ok=True)
    env = {one["name"]: one["value"] for one in container["env"]}
    env |= {name: f"{root}{value}" for name, value in env.items() if value.startswith(mounts)}
    usage = programs.run("tensorslice-server", "--help").stdout
    assert all(flag_of(name) in usage for name in env if not name.startswith("AWS_"))
    for source in container.get("envFrom", []):
        env |= secrets[source["secretRef"]["name"]]
    return programs.Server(*container.get("args", []), listen=None, env=env)


def flag_of(variable):
    return "--" + variable.removeprefix("TENSORSLICE_").lower().replace("_", "-")


def assert_probes_pass(pod):
    (container,) = pod["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
        probe = container[kind]["httpGet"]
        fetch(f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}")
    return f"127.0.0.1:{ports['grpc']}"


def test_the_default_pod_serves_and_drains_when_told_to_stop(pods, tmp_path):
    pod = pods["defaults"][0]
    with start_like(pod, tmp_path) as server:
        address = assert_probes_pass(pod)
        np.save(tmp_path / "data/a.npy", np.arange(5))
        server.process.terminate()
        eventually(lambda: not tools.answers("http://127.0.0.1:9090/readyz"))
        assert tools.answers("http://127.0.0.1:9090/livez")
        assert list(download(address, "a")) == [0, 1, 2, 3, 4]
        assert server.process.wait(pod["spec"]["terminationGracePeriodSeconds"]) == 0


def test_a_pod_with_http_answers_to_its_services_names_and_the_operators(pods, tmp_path):
    def status_for(host):
        with closing(HTTPConnection("127.0.0.1:8080", timeout=30)) as connection:
            connection.request(
                "GET", "/browse/", headers={"Host": host, "Origin": "https://a.example"}
            )
            return connection.getresponse().status

    with start_like(pods["dataset"][0], tmp_path):
        hosts = [
            "store-tensorslice:8080",
            "store-tensorslice.dataset.svc",
            "data.example.org",
            "other",
        ]
        assert list(map(status_for, hosts)) == [200, 200, 200, 421]


def test_the_secured_pod_passes_its_probes_and_needs_both_credentials(pods, tmp_path):
    tls, tokens = tmp_path / "etc/tensorslice/tls", tmp_path / "etc/tensorslice/tokens/tokens"
    tls.mkdir(parents=True)
    tokens.parent.mkdir()
    authority = Authority(tls, "ca")  # These names are those of the secret's keys.
    authority.issue("tls")
    client = authority.issue("client")
    tokens.write_text("0123456789abcdef0123456789abcdef read-write\n")
    np.save(tmp_path / "a.npy", np.arange(5))
    trust, token = ["--tls-ca", authority.certificate], ["--token-file", tokens]
    identity = ["--tls-cert", client.certificate, "--tls-key", client.key]
    with start_like(pods["secured"][0], tmp_path):
        address = assert_probes_pass(pods["secured"][0])
        run(address, *trust, *identity, *token, "put", "a", tmp_path / "a.npy")
        assert list(download(address, "a", *trust, *identity, *token)) == [0, 1, 2, 3, 4]
        for partial in (identity, token):
            assert_fails(programs.run("tensorslice", "--server", address, *trust, *partial, "ls"))


def test_the_buckets_pod_has_no_claim_and_signs_with_its_secret(pods, minio, tmp_path):
    pod = pods["bucket"][0]
    assert get("bucket", "persistentvolumeclaims") == []
    assert [volume["name"] for volume in pod["spec"]["volumes"]] == ["temp"]
    np.save(tmp_path / "a.npy", np.arange(5))
    minio.put_folder(tmp_path, "scans", "2024/")
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    with start_like(pod, tmp_path, {"keys": keys}):
        assert list(download(assert_probes_pass(pod), "a")) == [0, 1, 2, 3, 4]
