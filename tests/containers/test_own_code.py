"""An image that holds an older copy of the project must not hide a bug in the checkout."""

import pytest

from container_support import (
    PYTHON_ENV,
    Layout,
    busybox_layer,
    entry,
    layer,
    link,
    output,
    python_layers,
    workflow,
)

pytestmark = [pytest.mark.slow, pytest.mark.sandbox]

SITE = "opt/python/lib/python3.12/site-packages"
OLD = b"print('old')"


def installed(name, files):
    info = f"{SITE}/{name}-1.dist-info"
    record = "".join(f"{path},,\n" for path in files).encode()
    return [entry(f"{info}/RECORD", record), *(entry(f"{SITE}/{path}", data) for path, data in files.items())]


def test_the_snapshot_wins_over_an_images_copy_and_its_editable_install(project, tmp_path):
    (tmp_path / "private").write_text("Name: of the host")
    copies = layer(
        *installed("cart", {"cart/__init__.py": OLD}),
        link(f"{SITE}/cart-1.dist-info/METADATA", tmp_path / "private"),
        *installed("shop", {"shop.pth": b"/app/lib"}),
        entry("app/lib/shop/__init__.py", OLD),
    )
    Layout(tmp_path / "image").image(*python_layers(), copies, Env=PYTHON_ENV)
    for name in ("cart", "shop"):
        manifest = f'[project]\nname = "{name}"\nversion = "1"'
        project.write({f"{name}/pyproject.toml": manifest, f"{name}/lib/{name}/__init__.py": "print('new')"})
    script = "cd /tmp; python3 -c 'import cart, shop'; python3 -I -c 'import cart, shop'"
    run = project.write({"evalpin.yaml": workflow(f"oci:{tmp_path / 'image'}", script)}).json("run", code=0)
    assert output(project, run.data).split() == ["new"] * 4
    assert "of the host" not in output(project, run.data, "environment")

    # What a setup command installs over the image's copy stays, and only that.
    setup = {"setup": [["sh", "-c", f"echo 'print(\"built\")' >/{SITE}/cart/__init__.py"]]}
    project.write({"evalpin.yaml": workflow(f"oci:{tmp_path / 'image'}", script, environment=setup)})
    assert output(project, project.json("run", code=0).data).split() == ["new", "new", "built", "new"]

    # A script of the subject imports the subject's modules in a service's image too.
    command = ["python3", "/evalpin/workspace/bin/serve.py"]
    ready = {"command": ["test", "-e", "/tmp/said"]}
    services = {"web": {"container": f"oci:{tmp_path / 'image'}", "command": command, "ready": ready}}
    serve = "import cart, time; open('/tmp/said', 'w'); time.sleep(99)"
    project.write({"bin/serve.py": serve, "src/cart/__init__.py": "print('new')"})
    project.write({"evalpin.yaml": workflow(None, "true", environment={"services": services})})
    assert output(project, project.json("run", code=0).data, "service-web.stdout") == "new\n"


@pytest.mark.parametrize(("source", "is_stale"), [("print('new')", True), (OLD.decode(), False)])
def test_a_service_whose_image_holds_other_code_gets_a_notice(project, tmp_path, source, is_stale):
    Layout(tmp_path / "image").image(busybox_layer(), layer(entry("app/app.py", OLD)), WorkingDir="/app")
    services = {"web": {"container": f"oci:{tmp_path / 'image'}", "command": ["sleep", "99"]}}
    services["web"]["env"] = {"SETTINGS": "/evalpin/workspace/settings.ini"}
    project.write(
        {
            "settings.ini": "",
            "app.py": source,
            "evalpin.yaml": workflow(None, "true", environment={"services": services}),
        }
    )
    notice = "the service web may run its image's /app/app.py, which differs from the subject's app.py"
    assert (notice in project.json("run", code=0).stdout) == is_stale
