#!/bin/bash
# Jobs are to find what the site and the user set up for a login, such as `module`. A new shell then runs the rest, so that it gets
# what they export and none of their options.
# shellcheck disable=SC1090,SC1091,SC2317
if (($# == 0)); then
  # A user who may not change their login shell starts another from their profile, which would end the job here.
  exec() { ((BASH_SUBSHELL == 0)) || builtin exec "$@"; }
  [[ ! -r /etc/profile ]] || . /etc/profile
  for aloft_profile in ~/.bash_profile ~/.bash_login ~/.profile; do
    [[ ! -r $aloft_profile ]] || { . "$aloft_profile"; break; }
  done
  unset -f exec
  exec /bin/bash "$0" batch
fi
