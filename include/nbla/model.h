/* Runs the .nbla models that `nbla compile` writes, from C or any language that can call it. */
#ifndef NBLA_MODEL_H
#define NBLA_MODEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum nbla_status { NBLA_OK = 0, NBLA_FAILED = 1, NBLA_OUT_OF_MEMORY = 2 } nbla_status;

typedef enum nbla_dtype {
  NBLA_BOOL = 0, /* one byte, 0 or 1 */
  NBLA_INT8 = 1,
  NBLA_UINT8 = 2,
  NBLA_INT16 = 3,
  NBLA_UINT16 = 4,
  NBLA_INT32 = 5,
  NBLA_UINT32 = 6,
  NBLA_INT64 = 7,
  NBLA_UINT64 = 8,
  NBLA_FLOAT16 = 9,
  NBLA_FLOAT32 = 10,
  NBLA_FLOAT64 = 11
} nbla_dtype;

/* The sizes of a port that are not fixed. Only an output can have one that is unknown until a run. */
#define NBLA_FREE_SIZE (-1)
#define NBLA_BATCH_SIZE NBLA_FREE_SIZE /* the commonest */
#define NBLA_UNKNOWN_SIZE (-2)

/* An input or output of a model. */
typedef struct nbla_port {
  const char* name;
  int32_t dtype; /* an nbla_dtype */
  int32_t rank;
  const int64_t* shape;
} nbla_port;

/* Dense elements, with the last axis innermost. */
typedef struct nbla_array {
  int32_t dtype; /* an nbla_dtype */
  int32_t rank;
  const int64_t* shape;
  const void* data;
} nbla_array;

/* For one thread at a time. Different models may run at once. */
typedef struct nbla_model nbla_model;

/* Both check the whole model, and set *model to null if they fail. The bytes must stay until it is closed. */
nbla_status nbla_model_open(const char* path, nbla_model** model);
nbla_status nbla_model_open_memory(const void* bytes, size_t size, nbla_model** model);
/* The model may be null. */
void nbla_model_close(nbla_model* model);

/* Lists of *count entries, which last as long as the model. */
const nbla_port* nbla_model_inputs(const nbla_model* model, int32_t* count);
const nbla_port* nbla_model_outputs(const nbla_model* model, int32_t* count);

/* The shapes of the inputs decide the free sizes, and their values are converted to the model's dtypes.
   *outputs then points at an array for each output. Those belong to the model and last until its next run,
   to which they may be given as inputs. */
nbla_status nbla_model_run(nbla_model* model, const nbla_array* inputs, int32_t input_count,
                           const nbla_array** outputs);

/* Call it before the first run. An output that extends an input, as a decoder's KV cache does, then need not
   be dense. Hand it back as it is: the next run knows it by its address, and writes only what is new. */
nbla_status nbla_model_grow_state_in_place(nbla_model* model);
/* Of an output of the last run: how many elements apart its neighbours on each axis are. Null if there is
 * none. */
const int64_t* nbla_model_output_strides(const nbla_model* model, int32_t index);

/* The message of this thread's last failure. It lasts until the next one. */
const char* nbla_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
