/* The methods of treadle.Native. Text crosses as byte arrays of UTF-8: JNI's own strings are in a modified UTF-8, which
 * spells zero and everything past U+FFFF, such as an emoji, in another way. */
#include <jni.h>
#include <stdlib.h>
#include <string.h>
#include <treadle/runtime.h>

#define NATIVE(type, name) JNIEXPORT type JNICALL Java_treadle_Native_##name
#define UNUSED __attribute__((unused))
#define POINTER(handle) ((void*)(intptr_t)(handle))

/* NULL, with an exception pending, if there is no room. */
static jbyteArray to_java(JNIEnv* env, const char* text, size_t bytes) {
  jbyteArray array = (*env)->NewByteArray(env, (jsize)bytes);
  if (array != NULL) (*env)->SetByteArrayRegion(env, array, 0, (jsize)bytes, (const jbyte*)text);
  return array;
}

/* Zeroed. NULL, with an exception pending, if there is no room or if one was pending already. */
static void* allocate(JNIEnv* env, size_t bytes) {
  if ((*env)->ExceptionCheck(env)) return NULL;
  void* memory = calloc(bytes + 1, 1);
  if (memory == NULL) (*env)->ThrowNew(env, (*env)->FindClass(env, "java/lang/OutOfMemoryError"), "treadle");
  return memory;
}

/* A copy to free, with a zero after it. NULL as from allocate. */
static char* to_c(JNIEnv* env, jbyteArray array) {
  if ((*env)->ExceptionCheck(env)) return NULL;
  const jsize bytes = (*env)->GetArrayLength(env, array);
  char* text = allocate(env, (size_t)bytes);
  if (text != NULL) (*env)->GetByteArrayRegion(env, array, 0, bytes, (jbyte*)text);
  return text;
}

/* Has Native.fail throw, unless the call succeeded or something else was thrown first. */
static void check(JNIEnv* env, jclass native, treadle_status status) {
  if (status == TREADLE_OK || (*env)->ExceptionCheck(env)) return;
  jbyteArray message = to_java(env, treadle_last_error(), strlen(treadle_last_error()));
  jmethodID fail = message != NULL ? (*env)->GetStaticMethodID(env, native, "fail", "([B)V") : NULL;
  if (fail != NULL) (*env)->CallStaticVoidMethod(env, native, fail, message);
}

/* `names` has one after another, each ended by a zero: that of the folder, or with `buffers` those of the files. */
NATIVE(jlong, load)(JNIEnv* env, jclass native, jbyteArray names, jobjectArray buffers, jbyteArray device, jint context,
                    jint threads, jlong library) {
  const jsize count = buffers != NULL ? (*env)->GetArrayLength(env, buffers) : 0;
  char* paths = to_c(env, names);
  char* device_name = to_c(env, device);
  treadle_file* files = allocate(env, (size_t)count * sizeof *files);
  treadle_model* model = NULL;
  if (files != NULL) {
    const char* name = paths;
    for (jsize i = 0; i < count; ++i, name += strlen(name) + 1) {
      jobject buffer = (*env)->GetObjectArrayElement(env, buffers, i);
      files[i] = (treadle_file){name, (*env)->GetDirectBufferAddress(env, buffer),
                                (size_t)(*env)->GetDirectBufferCapacity(env, buffer)};
      (*env)->DeleteLocalRef(env, buffer);
    }
    const treadle_model_options options = {sizeof options, device_name, context, threads, POINTER(library), NULL};
    check(env, native,
          buffers != NULL ? treadle_model_load_memory(files, (size_t)count, &options, &model)
                          : treadle_model_load(paths, &options, &model));
  }
  free(files);
  free(device_name);
  free(paths);
  return (intptr_t)model;
}

NATIVE(void, freeModel)(UNUSED JNIEnv* env, UNUSED jclass native, jlong model) { treadle_model_free(POINTER(model)); }

NATIVE(jbyteArray, device)(JNIEnv* env, UNUSED jclass native, jlong model) {
  const char* device = treadle_model_device(POINTER(model));
  return to_java(env, device, strlen(device));
}

NATIVE(jlong, createChat)(JNIEnv* env, jclass native, jlong model, jbyteArray system) {
  treadle_chat* chat = NULL;
  char* text = to_c(env, system);
  if (text != NULL) check(env, native, treadle_chat_create(POINTER(model), text, &chat));
  free(text);
  return (intptr_t)chat;
}

NATIVE(void, freeChat)(UNUSED JNIEnv* env, UNUSED jclass native, jlong chat) { treadle_chat_free(POINTER(chat)); }

NATIVE(void, reset)(JNIEnv* env, jclass native, jlong chat) { check(env, native, treadle_chat_reset(POINTER(chat))); }

/* The temperature, top-k, top-p, min-p and repeat penalty that the publisher advises. */
NATIVE(void, defaults)(JNIEnv* env, jclass native, jlong model, jdoubleArray into) {
  treadle_generate_options options = {.struct_size = sizeof options};
  const treadle_status status = treadle_generate_defaults(POINTER(model), &options);
  const jdouble values[] = {options.temperature, options.top_k, options.top_p, options.min_p, options.repeat_penalty};
  (*env)->SetDoubleArrayRegion(env, into, 0, sizeof values / sizeof *values, values);
  check(env, native, status);
}

NATIVE(jlong, createCancellation)(JNIEnv* env, jclass native) {
  treadle_cancellation* cancellation = NULL;
  check(env, native, treadle_cancellation_create(&cancellation));
  return (intptr_t)cancellation;
}

NATIVE(void, freeCancellation)(UNUSED JNIEnv* env, UNUSED jclass native, jlong cancellation) {
  treadle_cancellation_free(POINTER(cancellation));
}

NATIVE(void, cancel)(UNUSED JNIEnv* env, UNUSED jclass native, jlong cancellation) {
  treadle_cancel(POINTER(cancellation));
}

typedef struct {
  JNIEnv* env;
  jobject sink;
  jmethodID accept;
} Listener;

/* An exception from Java ends the reply, and stays pending for the caller. */
static int pass_on(void* user_data, UNUSED int32_t token, const char* text, size_t text_bytes) {
  const Listener* listener = user_data;
  JNIEnv* env = listener->env;
  jbyteArray piece = text_bytes == 0 || (*env)->ExceptionCheck(env) ? NULL : to_java(env, text, text_bytes);
  if (piece != NULL) {
    (*env)->CallVoidMethod(env, listener->sink, listener->accept, piece);
    (*env)->DeleteLocalRef(env, piece);
  }
  return (*env)->ExceptionCheck(env);
}

NATIVE(jint, send)(JNIEnv* env, jclass native, jlong chat, jbyteArray message, jint max_tokens, jfloat temperature,
                   jint top_k, jfloat top_p, jfloat min_p, jfloat repeat_penalty, jlong seed, jlong cancellation,
                   jobject sink) {
  const size_t bytes = (size_t)(*env)->GetArrayLength(env, message);
  Listener listener = {env, sink, (*env)->GetMethodID(env, (*env)->GetObjectClass(env, sink), "accept", "([B)V")};
  const treadle_generate_options options = {sizeof options, max_tokens, temperature,          top_k,
                                            top_p,          min_p,      repeat_penalty,       seed,
                                            NULL,           0,          POINTER(cancellation)};
  treadle_finish_reason reason = TREADLE_FINISH_STOP;
  char* text = to_c(env, message);
  if (text != NULL)
    check(env, native, treadle_chat_send(POINTER(chat), text, bytes, &options, pass_on, &listener, &reason));
  free(text);
  return reason;
}
