# shellcheck shell=bash
# Completion for bash. The command itself says what may come next, and asks its server for names.
_tensorslice() {
  local words candidate last
  # COMP_WORDS is split at every ':' and '='. The x keeps an empty last word.
  # shellcheck disable=SC2162 # Backslashes are to be undone.
  read -a words <<<"${COMP_LINE:0:COMP_POINT}x"
  last=${words[-1]%x}
  words[-1]=${last#[\"\']}
  COMPREPLY=()
  while IFS= read -r candidate; do
    [[ $candidate == */ ]] && compopt -o nospace 2>/dev/null
    [[ $last == [\"\']* ]] || printf -v candidate %q "$candidate"
    COMPREPLY+=("$candidate")
  done < <("$1" --complete "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _tensorslice tensorslice
