"""Compare the clients that milterd leaves alone with those that Postfix trusts."""

from collections.abc import Iterator

from milterd.config import Config
from milterd.doctor.findings import Finding, failure, warning
from milterd.errors import MilterdError
from milterd.mail.addresses import Network, parse_network


def _beyond(networks: list[Network], others: list[Network]) -> list[Network]:
    return [
        network
        for network in dict.fromkeys(networks)
        if not any(network.network_address in other and network.broadcast_address in other for other in others)
    ]


def network_problems(config: Config, mynetworks: list[str]) -> Iterator[Finding]:
    internal = [parse_network(entry) for entry in config.policy.internal_networks]
    relays = [parse_network(entry) for entry in config.policy.relays]
    trusted, unread = [], []
    for entry in mynetworks:
        try:
            trusted.append(parse_network(entry))
        except MilterdError:
            unread.append(entry)
    if unread:
        message = f"mynetworks holds {', '.join(unread)}, which doctor cannot compare"
        yield warning("networks", message, "check that policy.internal_networks lists the same clients")
    for network in _beyond(trusted, internal + relays):
        yield warning(
            "networks",
            f"{network} is in mynetworks but not in policy.internal_networks, so its outgoing mail is scanned",
            f"add {network} to policy.internal_networks, or to policy.relays if it passes on mail from outside",
        )
    for network in _beyond(internal, trusted + relays):
        message = f"{network} is in policy.internal_networks but not in mynetworks, and its mail is never scanned"
        if network.prefixlen == 0:
            yield failure("networks", message, f"remove {network} from policy.internal_networks")
        elif not (unread or network.is_loopback):
            yield warning("networks", message, "remove it, unless it sends only your own mail")
    for network in relays:
        if network.prefixlen == 0:
            message = f"{network} is in policy.relays, so every client counts as a relay, and no mail is rejected"
            yield warning("networks", message, "list only your backup MX, proxy or forwarder")
