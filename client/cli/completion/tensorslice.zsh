#compdef tensorslice
# Completion for zsh. The command itself says what may come next, and asks its server for names.
_tensorslice() {
  local -a candidates
  candidates=(${(f)"$(${~words[1]} --complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)"})
  if (( ! $#candidates )); then
    compset -P @
    _files
    return
  fi
  compadd -S '' -- ${(M)candidates:#*/}
  compadd -- ${candidates:#*/}
}

# This file may be loaded from fpath, or sourced.
if [[ $funcstack[1] == _tensorslice ]]; then
  _tensorslice "$@"
else
  compdef _tensorslice tensorslice
fi
