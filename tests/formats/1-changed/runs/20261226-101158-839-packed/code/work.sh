echo "point $N, most $MOST"
if [ "$N" = 2 ] && [ ! -e tried ]; then
  touch tried
  echo MemoryError
  exit 1
fi
echo "{\"score\": $N}" >"score-$N.json"
test "$N" -le "$MOST"
