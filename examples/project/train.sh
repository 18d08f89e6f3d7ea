# Stands in for a training script.
echo "The key has ${#API_KEY} characters."
for epoch in $(seq "$EPOCHS"); do
  echo "epoch $epoch of $EPOCHS"
done
echo "epochs=$EPOCHS" > results/summary.txt
