"""The cluster's network: a bridge in the test's own namespace, with no route to anywhere else."""

import socket

from .tools import run

# The test's address, and so that of the control plane, the database and the object store.
HUB = "10.90.0.1"
SERVICES = "10.92.0.0/24"


def address(number):
    return f"10.90.0.{10 + number}"


def pod_range(number):
    return f"10.91.{number}.0/24"


def _ip(*lines, inside=()):
    run(*inside, "ip", "-batch", "-", stdin="\n".join(lines) + "\n")


def make():
    links = [name for _, name in socket.if_nameindex()]
    assert links == ["lo"], "this needs a network namespace of its own, which scripts/test-cluster gives it"
    _ip("link set lo up", "link add lan type bridge", f"address add {HUB}/24 dev lan", "link set lan up")


def remove():
    _ip("link delete lan")


def attach(name, namespace, number, count):
    """Joins host `number` of `count`, and routes every host's pods."""
    routes = [f"route add {pod_range(each)} via {address(each)}" for each in range(count)]
    _ip(f"link add {name} master lan up type veth peer name eth0 netns {namespace}", routes.pop(number))
    own = ["link set lo up", f"address add {address(number)}/24 dev eth0", "link set eth0 up"]
    _ip(*own, f"route add default via {HUB}", *routes, inside=["nsenter", f"--net={namespace}"])


def set_connected(name, connected):
    """The host's own link stays up, so its packets vanish without a word."""
    _ip(f"link set {name} {'master lan' if connected else 'nomaster'}")
