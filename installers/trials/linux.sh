# shellcheck shell=bash disable=SC2154
# The .deb and the .run, each in a new Debian root that has no Python.

root=$work/root
data=$root/home/player/.local/share/frostfire

as_root() { DEBIAN_FRONTEND=noninteractive chroot "$root" "$@"; }
as_player() { HOME=/home/player USER=player LANG=C.UTF-8 PATH=/usr/bin:/bin "$(command -v chroot)" --userspec player:player "$root" "$@"; }
has_ended() { ! pgrep -f 'frostfire_(app|engine)' > /dev/null; }

lend() {
    mkdir -p "$root$2"
    mount --bind -o ro "$1" "$root$2"
    lent+=("$root$2")
}

new_root() {
    step 'a clean Debian'
    if [[ ! -d $work/debian ]]; then
        debootstrap --variant=minbase bookworm "$work/debian.part" > "$work/debootstrap.log"
        mv "$work/debian.part" "$work/debian"
    fi
    for folder in "${lent[@]}"; do umount --lazy "$folder"; done
    lent=()
    rm -rf --one-file-system "$root"
    cp -a "$work/debian" "$root"
    cp /etc/resolv.conf /etc/hosts "$root/etc"
    lend /proc /proc
    lend "$checkout/dist" /mnt
    [[ ! -d ${PIP_FIND_LINKS:-} ]] || lend "$PIP_FIND_LINKS" "$PIP_FIND_LINKS"
    mkdir -p "$root/dev/shm" && chmod 1777 "$root/dev/shm"
    as_root useradd --create-home player
    as_root apt-get update -qq
}

# gio starts a desktop entry. It comes after the libraries have been checked, so that it hides no missing one.
become_a_desktop() {
    step 'every library is there'
    if as_root find "$1" -name '*.so*' -type f \( -path '*PySide6*' -o -path '*lib-dynload*' \) -exec ldd {} + 2>&1 | grep 'not found'; then
        fail 'a library is missing'
    fi
    as_root apt-get install -qq --no-install-recommends libglib2.0-bin >> "$work/apt.log" 2>&1
    cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs" # this network's, in case it has a proxy
}

use_it() {
    local entry=$1 command=$2
    desktop-file-validate "$root$entry"
    step 'the first start sets the engine up'
    as_player gio launch "$entry"
    see_the_set_up
    close_the_window
    within 30 has_ended
    grep . "$data/runtime/current.json"
    step 'the command answers'
    as_player "$command" run "$model" --mode exact --temperature 0 --max-tokens 24 --prompt "$question" | grep Paris
    step 'the window answers'
    choose_the_model "$data"
    as_player gio launch "$entry"
    ask_in_the_window "$data"
    close_the_window
    within 30 has_ended
    before=$(fingerprint "$data")
}

data_is_intact() { [[ $(fingerprint "$data") == "$before" ]] || fail "the user's data changed"; }

try_deb() {
    new_root
    step installing
    as_root sh -c 'apt-get install -qq --no-install-recommends /mnt/*.deb' > "$work/apt.log" 2>&1
    become_a_desktop /opt/frostfire
    appstreamcli validate --no-net "$root"/usr/share/metainfo/*frostfire*
    use_it /usr/share/applications/frostfire.desktop frostfire
    step 'upgrading to a later version number'
    echo mine > "$root/opt/frostfire/mine.gguf"
    dpkg-deb --raw-extract "$checkout"/dist/*.deb "$root/tmp/later"
    sed -i 's/^Version: .*/&+1/' "$root/tmp/later/DEBIAN/control"
    dpkg-deb -Znone --build "$root/tmp/later" "$root/tmp/later.deb"
    as_root dpkg --install /tmp/later.deb
    data_is_intact
    as_player frostfire run "$model" --mode exact --temperature 0 --max-tokens 24 --prompt "$question" | grep Paris
    before=$(fingerprint "$data")
    step uninstalling
    as_root dpkg --purge frostfire
    data_is_intact
    [[ $(ls "$root/opt/frostfire") == mine.gguf && ! -L $root/usr/bin/frostfire ]] || fail 'the wrong files are left'
}

try_run() {
    local prefix='/home/player/My games/Frostfire é' entry=/home/player/.local/share/applications/frostfire.desktop
    local command=/home/player/.local/bin/frostfire installer
    installer=/mnt/$(basename "$checkout"/dist/*.run)
    new_root
    step 'installing, and following its advice'
    as_player sh "$installer" --noprogress -- --prefix "$prefix" > "$work/run.log" 2>&1 || true
    cat "$work/run.log"
    as_root sh -c "$(sed -n 's/^sudo //p' "$work/run.log") --no-install-recommends ca-certificates" > "$work/apt.log" 2>&1
    become_a_desktop "$prefix"
    use_it "$entry" "$command"
    step 'upgrading, with a file of the user in the program and one that only the old version has'
    as_player sh -c "cd '$prefix/frostfire-app' && echo mine > python/mine.gguf && touch old.py && echo old.py >> files-1.txt"
    as_player sh "$installer" --noprogress
    data_is_intact
    [[ ! -e $root$prefix/frostfire-app/old.py ]] || fail 'the old version is still there'
    as_player "$command" run "$model" --mode exact --temperature 0 --max-tokens 24 --prompt "$question" | grep Paris
    before=$(fingerprint "$data")
    step uninstalling
    as_player "$prefix/uninstall" --delete-engine < /dev/null
    data_is_intact
    [[ $(find "$root$prefix" ! -type d -printf %P) == frostfire-app/python/mine.gguf ]] || fail 'the wrong files are left'
    [[ ! -e $root$entry && ! -L $root$command && ! -e $data/runtime ]] || fail 'the desktop still has Frostfire'
}
