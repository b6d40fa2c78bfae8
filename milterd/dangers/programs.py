"""Programs among a message's attachments, which are known by their names."""

from collections.abc import Sequence

from milterd.mail.parts import Outline

# Gmail refuses these, and Outlook most of them.
_OF_GMAIL = (
    "ade adp apk appx appxbundle bat cab chm cmd com cpl diagcab diagcfg diagpkg dll dmg ex ex_ exe hta img ins iso "
    "isp jar jnlp js jse lib lnk mde mjs msc msi msix msixbundle msp mst nsh pif ps1 scr sct shb sys vb vbe vbs vhd "
    "vxd wsc wsf wsh xll"
)
# Of what Outlook alone refuses, these run on a click. The rest is source code, certificates and databases.
_OF_OUTLOOK = "appcontent-ms application appref-ms gadget msu reg scf settingcontent-ms shs vhdx ws wsb xbap"
DEFAULT_BLOCKED = frozenset(f"{_OF_GMAIL} {_OF_OUTLOOK}".split())
UNLISTED = "more files than can be listed"

# An archive that holds source code or a saved web page also holds scripts, libraries and tools for its build.
_SOURCE = "c cc cpp cs css diff exs go gradle h hpp java json kt patch php pl py r rb rs sh sln tex toml ts vbproj"
_SOURCE_CODE = frozenset(_SOURCE.split())
_BESIDE_SOURCE_CODE = frozenset(["bat", "cmd", "ex", "ins", "jar", "js", "lib", "mjs", "nsh", "ps1", "vb"])


def blocked_attachment(outline: Outline, blocked: Sequence[str] | None) -> str | None:
    """Return the name of the first file that has a blocked extension, as its sender wrote it.

    `blocked` is `policy.blocked_attachments`, where None stands for the default list.
    """
    if not (outline.files or outline.flaws):
        return None
    extensions = DEFAULT_BLOCKED if blocked is None else {entry.strip("*. ").lower() for entry in blocked}
    with_source = {file.archive for file in outline.files if file.archive and file.extension in _SOURCE_CODE}
    for file in outline.files:
        is_tool = file.archive in with_source and file.extension in _BESIDE_SOURCE_CODE and not file.is_disguised
        if file.extension in extensions and not is_tool:
            return f"{file.name} in {file.archive}" if file.archive else file.name
    # Otherwise padding would get any program through.
    return UNLISTED if extensions and "too-many-files" in outline.flaws else None
