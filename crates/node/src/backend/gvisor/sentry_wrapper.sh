#!/bin/sh
# runsc starts this in place of gVisor's kernel, in the slot's directory, and it adds the guest's write layer.
#
# Since December 2024 runsc opens that file only when it starts a gofer, a second process that would run as the host's
# root for as long as the guest lives. The kernel has no use for its standard input, so the layer goes there.
for word; do
  shift
  # For a guest with volumes runsc does start a gofer, and offers a layer of its own.
  case $word in --gofer-filestore-fds=*) continue ;; esac
  set -- "$@" "$word"
  [ "$word" != boot ] || set -- "$@" --gofer-filestore-fds=0
done
exec ./gvisor_sentry.real "$@" 0<>write-layer
