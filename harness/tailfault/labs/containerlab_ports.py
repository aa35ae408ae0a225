"""The Linux interface behind a vendor's name for a port, as containerlab maps them."""

import re

_SR_LINUX = ("srl", "nokia_srlinux")
_SR_OS = ("nokia_sros", "vr-sros", "vr-nokia_sros")
_JUNOS, _CISCO = r"(?:et|xe|ge)-0/0/", r"(?:Gi|GigabitEthernet) ?"
_IOS_XR = r"(?:Gi|GigabitEthernet|Te|TenGigE|TenGigabitEthernet) ?0/0/0/"

_PORTS = {
    # What precedes the port's number, and what to add to that number to get the N of ethN.
    (_JUNOS, 1): "juniper_vmx juniper_vqfx juniper_vsrx juniper_vjunosrouter juniper_vjunosswitch"
    " juniper_vjunosevolved vr-vmx vr-vqfx vr-vsrx",
    (r"et-0/0/", 4): "cjunosevolved juniper_cjunosevolved",
    (_CISCO, -1): "cisco_csr1000v cisco_c8000v vr-csr",
    (_CISCO, 1): "cisco_vios",
    (_CISCO + "0/", 1): "cisco_asav cisco_ftdv",
    (_CISCO + "1/0/", 0): "cisco_cat9kv",
    (_IOS_XR, 1): "cisco_xrd_vrouter cisco_xrv cisco_xrv9k vr-xrv vr-xrv9k",
    (r"(?:Et|Ethernet) ?1/", 0): "arista_veos cisco_n9kv paloalto_panos vr-veos vr-n9kv vr-pan",
    (r"1/1/", 0): "aruba_aoscx nokia_sros vr-aoscx vr-sros",
    (r"ether", -1): "mikrotik_ros vr-ros",
    (r"port", -1): "fortinet_fortigate",
    (r"port", 0): "spirent_stc",
    (r"1\.", 0): "f5_bigip-ve",
    (r"", 0): "ciena_saos",
    (r"swp", 0): "nvidia_cumulusvx",
    (r"vtnet", 0): "freebsd",
    (r"vio", 0): "openbsd",
}


def linux_name(kind: str, written: str) -> str | None:
    """None for a name that no Linux interface can have, and whose mapping is not known here."""
    if kind in _SR_LINUX and (found := re.fullmatch(r"ethernet-(\d+/\d+(?:/\d+)?)", written)):
        return "e" + found[1].replace("/", "-")
    if kind == "nokia_srsim" and re.fullmatch(r"\d+/(?:x\d+/)?\d+/(?:c\d+/)?\d+", written):
        return _if_possible("e" + written.replace("/", "-"))
    if kind in _SR_OS and (found := re.fullmatch(r"1/1/c(\d+)/1", written)):
        return f"eth{int(found[1])}"
    if kind == "cisco_iol" and (found := re.fullmatch(r"(?:e|Ethernet) ?(\d+)/(\d+)", written)):
        return f"eth{4 * int(found[1]) + int(found[2])}"
    for (before, shift), kinds in _PORTS.items():
        if {kind, kind.removeprefix("vr-")} & set(kinds.split()):
            found = re.fullmatch(before + r"(\d+)", written)
            return f"eth{int(found[1]) + shift}" if found else _if_possible(written)
    return _if_possible(written)


def _if_possible(name: str) -> str | None:
    return name if re.fullmatch(r"[^\s/:]{1,15}", name) else None
