#!/usr/bin/env bash
# Runs a Windows program under Wine. Usage: wine.sh FOLDER PROGRAM [ARGUMENT]...
# Its output must go into a pipe: Python under Wine cannot start with its output in a file.
export WINEPREFIX=$1/prefix WINEDEBUG=-all,err+all LC_ALL=C.UTF-8
export USER="Zoë Müller" # whose home then holds the caches and the temporary files
# Python's own C library. No debugger, no entries in the desktop's menus, no .NET and no browser.
disabled=winedbg.exe,winemenubuilder.exe,mscoree,mshtml
export WINEDLLOVERRIDES="ucrtbase=n,b;$disabled=d;${WINEDLLOVERRIDES:-}"

# The server stays for ten idle seconds. It starts apart, or it would hold the program's pipes open.
mkdir -p "$WINEPREFIX"
if wineserver -p10 &>/dev/null; then
  wineboot &>/dev/null
fi
# Debian's Wine has no preloader, so a randomised heap sometimes takes an address that it needs.
fixed_addresses=(setarch --addr-no-randomize)
"${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=() # some containers forbid it
exec "${fixed_addresses[@]}" wine "${@:2}" </dev/null
