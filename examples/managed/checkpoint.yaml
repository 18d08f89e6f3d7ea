# Counts to 600, and carries on from where it was after its node is lost.
#
#   aloft volumes apply -n checkpoints --type k8s-pvc --size 1Gi
#   aloft jobs launch examples/managed/checkpoint.yaml
name: count

resources:
  job_recovery:
    max_restarts_on_errors: 2

volumes:
  /ckpt: checkpoints

run: |
  file=/ckpt/$SKYPILOT_TASK_ID
  step=$(cat "$file" 2>/dev/null || echo 0)
  echo "attempt $ALOFT_JOB_ATTEMPT starts at step $step"
  while [ "$step" -lt 600 ]; do
    sleep 1
    step=$((step + 1))
    echo "$step" >"$file.new" && mv "$file.new" "$file"
  done
