# shellcheck shell=bash
# Completion for bash. The command itself says what may come next, and asks its server for names.
_tensorslice() {
  local words candidates candidate last quote=
  # COMP_WORDS is split at every ':' and '='. The x keeps an empty last word.
  # shellcheck disable=SC2162 # Backslashes are to be undone.
  read -a words <<<"${COMP_LINE:0:COMP_POINT}x"
  last=${words[-1]%x}
  [[ $last == [\"\']* ]] && quote=${last:0:1} last=${last:1}
  words[-1]=$last
  if [[ $last == @* ]]; then
    mapfile -t candidates < <(compgen -P @ -f -- "${last#@}")
  else
    mapfile -t candidates < <("$1" --complete "${words[@]:1}" 2>/dev/null)
  fi
  COMPREPLY=()
  for candidate in "${candidates[@]}"; do
    [[ $last == @* && -d ${candidate#@} ]] && candidate+=/
    [[ $candidate == */ ]] && compopt -o nospace
    # The shell replaces only $2, which is what follows the last ':' or '='.
    [[ $last == *"$2" ]] && candidate=${candidate#"${last%"$2"}"}
    [[ $quote ]] || printf -v candidate %q "$candidate"
    COMPREPLY+=("$candidate")
  done
}
complete -o default -F _tensorslice tensorslice
