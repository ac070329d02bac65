"""A real web server on loopback."""

import subprocess
from contextlib import contextmanager

from minio import free_port
from waiting import service


@contextmanager
def running_nginx(scratch, folder, directives="", listen=""):
    """Serves `folder`, with more directives for its server. Yields its port."""
    port = free_port()
    (home := scratch / f"nginx{port}").mkdir()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (home / "conf").write_text(f"""
        daemon off; user root; master_process off; pid {home}/pid; events {{}}
        http {{
            access_log {home}/log;
            {"".join(f"{kind}_temp_path {home};" for kind in kinds)}
            server {{ listen 127.0.0.1:{port} {listen}; root "{folder}"; {directives} }}
        }}""")
    line = ["nginx", "-p", home, "-c", home / "conf", "-e", home / "errors"]
    subprocess.run([*line, "-t"], check=True, capture_output=True)
    with service(line, ("127.0.0.1", port)):
        yield port
