#!/bin/sh
# Gives a new sandbox what programs written for E2B count on. $1 is their home, and $2 the file for a login shell.
# It prints the user's id, the user's name, the working folder, PATH, and any settings of git's in the usual home, on a line each.
if ! mkdir -p "$1" 2>/dev/null || [ ! -w "$1" ]; then
  echo "$1 cannot be written; give the pool \`workdir: $1\` or \`user: root\` in a pool file" >&2
  exit 1
fi
if [ ! -x /bin/bash ]; then
  echo "the image has no /bin/bash, which E2B's SDK runs each command with; add it to the pool's \`setup\`" >&2
  exit 1
fi

# The SDK's commands run in a login shell, and Debian's profile drops from PATH what the image has added.
cat >"$2" <<'END'
k3d_lost=
while read -r -d : k3d_folder; do
  [[ :$PATH: == *":$k3d_folder:"* ]] || k3d_lost+=$k3d_folder:
done <<<"$K3D_GPU_PATH:"
PATH=$k3d_lost$PATH
unset k3d_lost k3d_folder K3D_GPU_PATH BASH_ENV
END

user=$(stat -c '%u
%U' /proc/self/.)
is_root() { [ "${user%%[!0-9]*}" = 0 ]; }
if is_root; then mkdir -p /root; fi
# They call sudo for what root can do without it. A package of that name replaces this one.
if is_root && ! command -v sudo >/dev/null; then
  cat >/usr/bin/sudo <<'END' && chmod 755 /usr/bin/sudo
#!/bin/sh
while :; do
  case $1 in
  -E | -H | -n | -S | --) shift ;;
  -*) echo "sudo: k3d-gpu's stand-in has no option $1; install sudo in the pool's setup" >&2 && exit 1 ;;
  *) exec env "$@" ;;
  esac
done
END
fi
printf '%s\n' "$user" "$PWD" "${PATH%:*}"
[ -n "$GIT_CONFIG_SYSTEM" ] || [ ! -f "$HOME/.gitconfig" ] || echo "$HOME/.gitconfig"
