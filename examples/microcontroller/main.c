/* Classifies each recording of a file, where a device would read its accelerometer. */
#include <stdio.h>

#include "gestures.h"

int main(void) {
  static float recording[GESTURES_INPUT_X_SIZE], scores[GESTURES_OUTPUT_SCORES_SIZE];
  FILE* file = fopen("recordings.bin", "rb");
  if (!file) return 1;
  while (fread(recording, sizeof recording, 1, file) == 1) {
    int best = 0;
    gestures_run(recording, scores);
    for (int i = 1; i < GESTURES_OUTPUT_SCORES_SIZE; ++i) best = scores[i] > scores[best] ? i : best;
    printf("%d\n", best);
  }
  return fclose(file);
}
