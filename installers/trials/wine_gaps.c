/* For the trial under wine only. No installer carries this. */
#define EXPORT __declspec(dllexport)

unsigned char SystemFunction036(void *out, unsigned long bytes); /* RtlGenRandom */
EXPORT int ProcessPrng(void *out, unsigned long long bytes) { return SystemFunction036(out, bytes); }

/* The screen has no colour profile. */
EXPORT void *OpenColorProfileW(void) { return 0; }
EXPORT void *CloseColorProfile(void) { return 0; }
EXPORT void *GetColorProfileFromHandle(void) { return 0; }
EXPORT void *WcsCreateIccProfile(void) { return 0; }
