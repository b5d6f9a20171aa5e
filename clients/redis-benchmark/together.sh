# Usage: together.sh COMMAND..., each a quoted command line.
# Runs them at once, then prints what each printed, in turn. Fails if one did.
number=0 pids= status=0
for command; do
    number=$((number + 1))
    eval "exec $command" >"/tmp/$number" &
    pids="$pids $!"
done
for pid in $pids; do wait "$pid" || status=$?; done
number=0
for command; do
    number=$((number + 1))
    while IFS= read -r line || [ -n "$line" ]; do printf '%s\n' "$line"; done <"/tmp/$number"
done
exit $status
