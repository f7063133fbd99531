/* Windows 10 has this function in bcryptprimitives.dll. Wine 8 lacks it, and every library that is written in
   Rust imports it, as safetensors and tokenizers do. */
#include <windows.h>

BOOLEAN NTAPI SystemFunction036(void* bytes, ULONG count); /* RtlGenRandom */

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE* bytes, SIZE_T count) {
  return SystemFunction036(bytes, (ULONG)count);
}
